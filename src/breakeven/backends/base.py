"""The class that every adapter extends."""

from contextlib import AbstractContextManager

from breakeven.backends.translator import CodeNeeds, Translator
from breakeven.core.dtypes import DType
from breakeven.core.targets import Target
from breakeven.devices.runtime import Runtime


class Backend(Runtime, Translator):
    """A back end works one device through one library, and runs the user's code there."""

    @classmethod
    def running_user_code(
        cls, target: Target, dtype: DType, needs: CodeNeeds
    ) -> AbstractContextManager[object]:
        return cls.without_numpy()
