"""The viewer as an ipywidget, whose state Python can read, set and link to other widgets."""

from typing import Any

from anywidget import AnyWidget
from traitlets import Dict, Enum, Int, TraitError, observe, validate

from ._analysis.foldings import main_pass
from ._model import Node, TraceData
from ._render.boxes import pass_at
from ._render.output import (
    LIVE_TYPE,
    MAX_PAYLOAD_BYTES,
    MIME_TYPE,
    VIEWS,
    built_script,
    fallback_html,
)
from ._render.payload import first_view, payload
from ._render.payload.document import Documents
from ._render.text import as_text
from .nbval_plugin import OUTPUT_MARK

_MAX_LIVE_BYTES = 8_000_000


class Explorer(AnyWidget):
    """`view`, `pass_index`, `selected` and `step` follow the user's clicks, and can be set."""

    _esm = built_script("viewer.js") + "\nexport default autogradViewer.widget;"
    _payload = Dict().tag(sync=True)
    _ipython_display_ = None  # That of ipywidgets 7 would keep `_repr_mimebundle_` from being used.

    view = Enum(VIEWS, "graph", help="The tab that is open.").tag(sync=True)
    pass_index = Int(0, help="The pass on show, as an index into `trace.passes`.").tag(sync=True)
    selected = Int(None, allow_none=True, help="An index into that pass's `nodes`.").tag(sync=True)
    step = Int(0, help="How many of that pass's nodes the replay has started.").tag(sync=True)

    def __init__(self, trace: TraceData, view: str | None = None) -> None:
        if view is not None and view not in VIEWS:
            raise ValueError(f"There is no view {view!r}. The views are {', '.join(VIEWS)}.")
        self._trace, self._documents = trace, Documents(trace)
        shown = self._documents.trace
        run = main_pass(shown) if shown.passes else None
        super().__init__(
            _payload=payload(self._documents, view, _MAX_LIVE_BYTES),
            view=view or first_view(trace),
            pass_index=shown.passes.index(run) if run else 0,
        )
        if run is not None:
            origin = self._documents.foldings.origin_in(run)
            is_its_own = origin is not None and origin < len(run.nodes)
            self.selected = origin if run.stopped_at is None and is_its_own else run.stopped_at

    @property
    def node(self) -> Node | None:
        """The selected node."""
        if self.selected is None:
            return None
        return self._trace.passes[self.pass_index].nodes[self.selected]

    @property
    def last_step(self) -> int:
        """The largest `step`, at which the pass is over. Use it as a slider's `max`."""
        starts = self._trace.passes[self.pass_index].columns.start_ns if self._trace.passes else []
        return len(starts) - starts.count(None) + 1

    @validate("pass_index")
    def _check_pass(self, proposal: Any) -> int:
        index: int = proposal["value"]
        if index == 0:
            return index
        try:
            return self._trace.passes.index(pass_at(self._trace, index))
        except IndexError as error:
            raise TraitError(str(error)) from None

    @validate("selected")
    def _check_selected(self, proposal: Any) -> int | None:
        index: int | None = proposal["value"]
        count = len(self._trace.passes[self.pass_index].nodes) if self._trace.passes else 0
        if index is not None and not 0 <= index < count:
            raise TraitError(f"Cannot select node {index}: the pass has {count:,} nodes.")
        return index

    @validate("step")
    def _clamp_step(self, proposal: Any) -> int:
        return max(0, min(int(proposal["value"]), self.last_step))

    @observe("pass_index")
    def _start_afresh(self, _: object) -> None:
        if "pass_index" not in self._property_lock:  # The browser sends all three together.
            self.selected, self.step = None, 0

    def __repr__(self) -> str:
        return as_text(self._trace, view=self._payload["view"])

    def _repr_mimebundle_(self, **options: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        """With pictures, for the front ends and converters that show no widgets."""
        data, metadata = super()._repr_mimebundle_(**options) or ({}, {})
        plain: dict[str, Any] = {
            "text/html": fallback_html(self._documents, self.view),
            "text/plain": repr(self),
        }
        if data:
            saved = payload(self._documents, self.view, MAX_PAYLOAD_BYTES)
            plain |= {LIVE_TYPE: {}, MIME_TYPE: saved}
        return {**data, **plain}, {**metadata, OUTPUT_MARK: {}}
