"""The layout of DRIVE and of other sets of retinas: images/, 1st_manual/ and mask/."""

import re
from pathlib import Path

from capsjax.data.layouts.pairs import Pairs


class Drive(Pairs):
    about = "DRIVE's layout"
    masks = "1st_manual|manual1?"
    views = f"masks?|{Pairs.views}"

    def name_of(self, file: Path, is_mask: bool) -> str:
        return re.sub(r"_(training|test|manual\d?|1stho)$", "", super().name_of(file, is_mask))
