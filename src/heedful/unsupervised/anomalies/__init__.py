"""Anomaly detection: `heedful anomalies` and `AnomalyDetector`."""
