// The steps of attention for one query, as heedful.trace_attention takes them.

const dot = (first, second) => sum(first.map((number, at) => number * second[at]));

// `bias` is added to the scaled scores, and is minus infinity where a key is masked.
function attend(query, keys, values, bias = keys.map(() => 0)) {
  const scores = keys.map((key) => dot(query, key));
  const scaled = scores.map((score) => score / Math.sqrt(query.length));
  const biased = scaled.map((score, at) => score + bias[at]);
  const highest = Math.max(...biased);
  const raised = biased.map((score) => Math.exp(score - highest) || 0);
  const total = sum(raised) || 1;
  const weights = raised.map((number) => number / total);
  const weighted = values.map((value, at) => value.map((number) => number * weights[at]));
  const output = values[0].map((_, feature) => sum(weighted.map((row) => row[feature])));
  return { query, keys, values, bias, scores, scaled, weights, weighted, output };
}
