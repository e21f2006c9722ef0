import breakeven as be


@be.workload(inputs={"x": "n d", "w": "d d"}, shapes=["16x256", "4096x256"])
def score(xp, x, w):
    return xp.sum(xp.tanh(x @ w / 16) * x, axis=1)
