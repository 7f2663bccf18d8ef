"""Records one pass: when and where each node ran, and what flowed into it."""

from itertools import islice
from threading import get_ident, get_native_id
from time import perf_counter_ns

from .._model import NodeColumns, Pass, Thread
from .._model.nodes import device_of
from .._process.identity import python_thread, this_thread
from .._runtime.described import DescribedPass
from .._torch.dense_norms import combined
from .._torch.device_time import DeviceTimer, has_events, is_capturing_graph
from .._torch.faults import Report, report_errors, report_fault
from .._torch.host_norms import HostNorms
from .._torch.live_pass import Gradients, PassWatcher
from .._torch.saved import CAN_READ_SAVED
from .._torch.tensors import Norm, fetch, norms
from .saved_memory import SavedMemory
from .small_values import MAX_NODES, SmallValues


def describe_error(error: BaseException) -> str:
    message = str(error)
    return f"{type(error).__name__}: {message}" if message else type(error).__name__


class CallRecorder(PassWatcher):
    """Records who called the engine and how that ended, and nothing about the nodes."""

    def __init__(
        self,
        described: DescribedPass,
        parent: Pass | None,
        threads: dict[int, Thread],
        origin_ns: int,
    ) -> None:
        live = self._live = described.live
        self._origin_ns = origin_ns
        caller = python_thread(live.caller) or this_thread()
        self.result = Pass(
            status="interrupted",  # Until `finish` knows better.
            thread=threads.setdefault(caller.native_id, caller),
            location=described.location,
            kind="backward" if live.call.accumulates else "grad",
            start_ns=perf_counter_ns() - origin_ns,
            duration_ns=None,
            columns=NodeColumns([]),
            parent=parent,
            parent_node=live.parent_node if parent and parent.nodes else None,
            create_graph=live.call.create_graph,
            retain_graph=live.call.retain_graph,
        )

    def finish(self, error: BaseException | None) -> None:
        run, live = self.result, self._live
        run.start_ns = live.started_ns - self._origin_ns
        run.duration_ns = live.ended_ns - live.started_ns
        if live.interruption is not None:
            run.status, run.error = "interrupted", live.interruption
        elif error is None:
            run.status = "completed"
        else:
            run.status = "interrupted" if isinstance(error, KeyboardInterrupt) else "failed"
            run.error = describe_error(error)


class PassRecorder(CallRecorder):
    def __init__(
        self,
        described: DescribedPass,
        parent: Pass | None,
        threads: dict[int, Thread],
        origin_ns: int,
        light: bool,
        report: Report,
    ) -> None:
        super().__init__(described, parent, threads, origin_ns)
        graph, self._threads = described.live.graph, threads
        self._light, self._report = light, report
        count = len(graph.nodes)
        self._device_timer: DeviceTimer | None = None
        if described.threaded_devices and is_capturing_graph():
            self._light = light = True
            report("A pass was captured into a CUDA graph, so it has no values or device times.")
        elif any(map(has_events, described.threaded_devices)):
            self._device_timer = DeviceTimer(list(map(device_of, described.columns.gradients)))
        self._starts: list[int | None] = [None] * count
        self._ends: list[int | None] = [None] * count
        self._ran_on: list[Thread | None] = [None] * count
        self._met: dict[int, Thread] = {}
        """By `get_ident()`, which unlike the native id takes no system call."""
        self._norms: list[float | None] = [None] * count
        self._host_norms = HostNorms(self._norms)
        self._other_norms: dict[int, list[Norm]] = {}
        self._saved: SavedMemory | None = None
        if not light and not CAN_READ_SAVED:
            report("Saved memory is unknown, because this version of torch does not show it.")
        elif not light:
            with report_errors(report, "saved memory"):
                self._saved = SavedMemory(graph, described.sites, described.specs)
        self._values: SmallValues | None = None
        if not light and count <= MAX_NODES:
            with report_errors(report, "small tensors' values"):
                self._values = SmallValues(graph)
        run = self.result
        run.columns = described.columns.copy()
        run.edges, run.edge_slots, run.roots = graph.edges, graph.edge_slots, graph.roots
        self.before_node, self.after_node = self._node_begins, self._node_ends

    def _node_begins(self, index: int, gradients: Gradients) -> None:
        self._ran_on[index] = self._met.get(get_ident()) or self._meet_thread(index)
        if not self._light:
            try:
                if not self._host_norms.take(index, gradients) and (parts := norms(gradients)):
                    self._other_norms[index] = parts
                if self._values is not None:
                    self._values.note_incoming(index, gradients)
            except Exception as error:
                report_fault(self._report, "a gradient's norm", error)
        if self._device_timer is not None:
            with report_errors(self._report, "device times"):
                self._device_timer.node_begins(index)
        self._starts[index] = perf_counter_ns()

    def _node_ends(self, index: int, gradients: Gradients) -> None:
        self._ends[index] = perf_counter_ns()
        if self._device_timer is not None:
            with report_errors(self._report, "device times"):
                self._device_timer.node_ends(index)
        if self._values is not None:
            self._values.note_outgoing(index, gradients)

    def _meet_thread(self, index: int) -> Thread:
        native_id = get_native_id()
        if native_id not in self._threads:
            thread = this_thread(device=self.result.nodes[index].device, depth=self._live.depth)
            self._threads.setdefault(native_id, thread)
        return self._met.setdefault(get_ident(), self._threads[native_id])

    def finish(self, error: BaseException | None) -> None:
        run, live = self.result, self._live
        super().finish(error)
        if live.hooked:
            self._fill_times()
        if run.status != "completed":
            before = live.interrupted_before
            run.stopped_at = self._unfinished_node() if before is None else before
        if self._saved is not None:
            run.columns.saved_bytes = self._saved.bytes_by_node
            run.saved = self._saved.storages(run.columns.end_ns, live.call.retain_graph)
        if self._values is not None:
            self._values.fill(run)
        if self._device_timer is not None:
            with report_errors(self._report, "device times"):
                run.columns.device_ns = self._device_timer.durations_ns()
        with report_errors(self._report, "gradient norms"):
            self._fill_norms()

    def _fill_times(self) -> None:
        columns, origin = self.result.columns, self._origin_ns
        columns.thread = list(self._ran_on)
        columns.ran = [thread is not None for thread in self._ran_on]
        columns.start_ns = [None if time is None else time - origin for time in self._starts]
        columns.end_ns = [None if time is None else time - origin for time in self._ends]
        durations = columns.duration_ns = [
            None if start is None or end is None else end - start
            for start, end in zip(self._starts, self._ends, strict=True)
        ]
        for index, own_ns in list(self._live.own_ns.items()):
            if (duration := durations[index]) is not None:
                durations[index] = max(0, duration - own_ns)

    def _unfinished_node(self) -> int | None:
        unfinished = [
            (start, index)
            for index, (start, end) in enumerate(zip(self._starts, self._ends, strict=True))
            if start is not None and end is None
        ]
        return min(unfinished)[1] if unfinished else None

    def _fill_norms(self) -> None:
        self._host_norms.flush()
        found = self.result.columns.grad_norm = list(self._norms)
        pending, self._other_norms = dict(self._other_norms), {}
        numbers = iter(fetch([norm for parts in pending.values() for norm in parts]))
        for index, parts in pending.items():
            found[index] = combined(islice(numbers, len(parts)))
