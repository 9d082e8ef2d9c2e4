"""The search budgets of exemplar blending and texture synthesis."""

from typing import NamedTuple


class SearchConfig(NamedTuple):
    """The search budget of one quality."""

    min_radius_px: int  # Narrower holes get no exemplar search.
    pixels_per_search: int  # A crop gets one exemplar search for each such area.
    context_scales: tuple[float, ...]  # The radius of each search's template, in hole radii.
    exemplar_count: int  # For each template.
    candidate_count: int  # The random sources that a patch tries in each PatchMatch sweep.
    full_size_round_count: int
    stops_at_first_rejection: bool = False  # Exemplars come best first, so those after a rejected one seldom pass.
    repetitive_context_scales: tuple[float, ...] = ()  # Further templates, where `context_scales` found exemplars.


STANDARD_SEARCH = SearchConfig(
    12,
    128**2,
    (1.8,),
    exemplar_count=4,
    candidate_count=8,
    full_size_round_count=1,
    stops_at_first_rejection=True,
    repetitive_context_scales=(1.3, 2.6),
)
BEST_SEARCH = SearchConfig(8, 48**2, (1.3, 1.8, 2.6), exemplar_count=8, candidate_count=32, full_size_round_count=3)
