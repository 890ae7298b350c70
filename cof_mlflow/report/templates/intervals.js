// The 95% intervals of analysis/statistics.py. A browser test holds the two equal.

function logGamma(x) {
  let shift = 0;
  for (; x < 15; x++) shift -= Math.log(x);
  const series = 1 / (12 * x) - 1 / (360 * x ** 3) + 1 / (1260 * x ** 5);  // Stirling's.
  return shift + (x - 0.5) * Math.log(x) - x + 0.5 * Math.log(2 * Math.PI) + series;
}

// The beta distribution's CDF, by its hypergeometric series on the side of the mean where that converges fast.
function betaBelow(x, a, b) {
  if (x > a / (a + b)) return 1 - betaSeries(1 - x, b, a);
  return betaSeries(x, a, b);
}

function betaSeries(x, a, b) {
  let sum = 1;
  for (let n = 0, term = 1; term > 1e-13 * sum && n < 1e6; n++) {
    term *= x * (a + b + n) / (a + 1 + n);
    sum += term;
  }
  return Math.exp(a * Math.log(x) + b * Math.log1p(-x) + logGamma(a + b) - logGamma(a) - logGamma(b)) * sum / a;
}

function betaQuantile(a, b, level) {
  let low = 0, high = 1;
  while (high - low > 1e-9) {
    const middle = (low + high) / 2;
    if (betaBelow(middle, a, b) < level) low = middle; else high = middle;
  }
  return low;
}

function ratioInterval(hits, total) {
  if (!(total > 0)) return [NaN, NaN];
  return [
    hits > 0 ? betaQuantile(hits, total - hits + 1, 0.025) : 0,
    hits < total ? betaQuantile(hits + 1, total - hits, 0.975) : 1,
  ];
}

function shareInterval(part, whole, partSquares, products, wholeSquares, unitSize) {
  const share = part / whole;
  const variance = (partSquares - 2 * share * products + share ** 2 * wholeSquares) / whole ** 2;
  const size = Math.min(variance > 1e-12 ? share * (1 - share) / variance : Infinity, whole ** 2 / wholeSquares);
  return ratioInterval(share * size / unitSize, size / unitSize);
}
