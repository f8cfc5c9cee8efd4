"""`rewrite=attention`: skip what a mask hides, and fuse attention that is written by hand."""

from ..replacement import Matcher
from .by_hand import read_by_hand
from .fused import read_fused
from .multi_head import open_up
from .plan import replacement_for

prepare = open_up
MATCHERS: dict[str, Matcher] = {
    "scaled_dot_product_attention": lambda node: replacement_for(read_fused(node)),
    "softmax": lambda node: replacement_for(site) if (site := read_by_hand(node)) else None,
}
