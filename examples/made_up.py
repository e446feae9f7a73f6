"""Made-up data for the examples. Run this file to write it as CSV files in the current folder."""

import numpy as np
import pandas as pd


def shops():
    """Daily sales that follow the price and the weekend, and the plans for 14 more days."""
    random, days, parts = np.random.default_rng(0), pd.date_range("2024-01-01", periods=434), []
    for number in range(12):
        price = 5 * random.choice([1, 1, 1, 0.8, 0.6], len(days) // 7).repeat(7)
        advert = random.random(len(days)) < 0.1
        level = random.uniform(30, 200) * np.exp(random.normal(0, 0.01, len(days)).cumsum())
        demand = level * (5 / price) ** (1 + number % 2) * (1 + 0.4 * (days.day_of_week >= 5))
        columns = {
            "price": price,
            "advert": advert.astype(int),
            "kind": ["town", "mall"][number % 2],
        }
        sales = random.poisson(demand * (1 + 0.3 * advert))
        parts.append(
            pd.DataFrame({"shop": f"shop {number + 1}", "date": days, "sales": sales} | columns)
        )
    table = pd.concat(parts, ignore_index=True)
    planned = table["date"] > days[-15]
    return table[~planned], table.loc[planned, ["shop", "date", "price", "advert"]]


def pumps():
    """Pumps that shake more as they wear. The last five are still running, with no known life."""
    random, parts = np.random.default_rng(0), []
    for number in range(60):
        hours = np.arange(1, random.integers(120, 220))
        life = hours[-1] - hours
        run = pd.DataFrame({"pump": f"P{number + 1}", "cycle": hours, "life": life.clip(max=100)})
        run["vibration"] = (
            random.normal(2, 0.1) + np.exp(-life / 40) + random.normal(0, 0.15, len(life))
        )
        run["heat"] = 60 + 4 * np.exp(-life / 60) + random.normal(0, 1, len(life))
        run["flow"] = random.normal(30, 2, len(life))
        parts.append(
            run if number < 55 else run[: random.integers(80, len(run))].assign(life=np.nan)
        )
    return pd.concat(parts, ignore_index=True).round(2)


def spares():
    """Monthly sales of spare parts, mostly zero, a part to a row."""
    random, months = np.random.default_rng(0), pd.period_range("2020-01", periods=60, freq="M")
    sales = random.poisson(random.gamma(1, 0.4, (400, 1)), (400, 60))
    return pd.DataFrame(
        sales, pd.Index([f"A{n}" for n in range(400)], name="part"), months.astype(str)
    ).reset_index()


if __name__ == "__main__":
    tables = dict(zip(("sales", "plans"), shops(), strict=True)) | {
        "pumps": pumps(),
        "spares": spares(),
    }
    for name, table in tables.items():
        table.to_csv(f"{name}.csv", index=False, mode="x")
