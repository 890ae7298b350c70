"""A user's function as a segmenter."""

from cof_mlflow._util.errors import CofError
from cof_mlflow.core.segment import Segmenter
from cof_mlflow.kinds.functions import takes_context
from cof_mlflow.kinds.plugin import Plugin
from cof_mlflow.segmenters import SEGMENTERS, FunctionSegmenter, SegmenterKind


@SEGMENTERS.register
class PythonSegmenter(Plugin, SegmenterKind):
    def build(self) -> Segmenter:
        function = self.load()
        segmenter = FunctionSegmenter(self.name, function)
        if self.cache:
            if takes_context(function):
                raise CofError(f"{self.name} takes `context`, so its segments cannot be cached by the image's content.")
            segmenter.cache_key = self.code_digest()
        return segmenter
