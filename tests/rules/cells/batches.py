"""All of the cells, by how they came to be written."""

from . import forum, forum_again, loops, missing, numeric, raising, research, research_faults, sound

BATCHES = {
    "by kind": raising.CELLS + missing.CELLS + numeric.CELLS + loops.CELLS + sound.CELLS,
    "first fresh batch": forum.CELLS,
    "second fresh batch": forum_again.CELLS,
    "third fresh batch": research.CELLS + research_faults.CELLS,
}
