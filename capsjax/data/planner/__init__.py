"""The only code that infers anything about users' data. Other code imports just these names.

It keeps to three rules. What a file declares is used. How people save files makes no difference.
What only the values suggest is taken if it has one reading, and asked about if it has two.
"""

from capsjax.data.planner.arrays import bundle_of
from capsjax.data.planner.editing import as_edited, from_plan
from capsjax.data.planner.findings import Questions
from capsjax.data.planner.further_data import labelled_arrays, other_examples, pictures_to_predict
from capsjax.data.planner.planning import as_listed, make_plan

__all__ = [
    "Questions",
    "as_edited",
    "as_listed",
    "bundle_of",
    "from_plan",
    "labelled_arrays",
    "make_plan",
    "other_examples",
    "pictures_to_predict",
]
