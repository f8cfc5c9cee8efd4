"""Matrix products that reach the library in a slow form."""

from ..replacement import Matcher
from . import forms, products, projections

MATCHERS: dict[str, Matcher] = {
    **dict.fromkeys(products.OPS, forms.match),
    **dict.fromkeys(("transpose", "permute"), projections.match),
}
