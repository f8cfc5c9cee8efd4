"""Rewrites of Dynamo's graph. They run before autograd, so the backward graph follows from them.

Each rewrite has `MATCHERS`: for the name of an op, a function from such a node to a `Replacement`.
It may have `prepare`, which gets the graph first and changes nothing that it computes.
"""

# Both kernlint and its probe may be loaded in one process, and each registers the custom ops.
NAMESPACE = __name__.partition(".")[0]
