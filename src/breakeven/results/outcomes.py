"""What a comparison of two times can find, in the words of each question that asks for one."""

from typing import NamedTuple


class Outcomes(NamedTuple):
    """Holds a word for each of the four outcomes, from the most alarming to the least."""

    slower: str = "slower"
    faster: str = "faster"
    unclear: str = "unclear"  # the noise hides the answer
    same: str = "same"  # any difference is too small to matter


OF_A_CHANGE = Outcomes()  # between two runs or machines
OF_A_BRANCH = Outcomes(same="no slower")
OF_A_CONTEST = Outcomes(slower="loss", faster="win", same="tie")
