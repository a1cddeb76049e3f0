"""What is seen of one micro-batch: who computes its loss, and who sends it backward."""

from __future__ import annotations

import contextlib
import functools
import math
from typing import Any, Callable, Iterator, NamedTuple

import torch

from trainfix.patches._overrides import override_name
from trainfix.patches.transformers._step import graph, labels, origin
from trainfix.patches.transformers._step.plan import Given, Kind, Verdict
from trainfix.patches.transformers._step.run import COUNT, Run, Window, usual_steps
from trainfix.patches.transformers._step.watch import CountWatch, plain, reads


class Backward(NamedTuple):
    """One call of `accelerator.backward`."""

    edge: graph.Edge  # at the loss, before Trainer's step scaled it
    terms: list[graph.Term]
    given: Given  # NaN where it cannot be told
    is_trainers: bool  # the call at the end of Trainer's own step
    is_trainers_loss: bool  # just what Trainer's own `compute_loss` returned


class MicroBatch:
    def __init__(
        self, run: Run, window: Window | None, steps: int, model: Any, inputs: Any, count: Any
    ) -> None:
        self.run, self.window, self.steps, self.model = run, window, steps, model
        self.inputs, self.count = inputs, count
        self.labels = labels.labels_of(inputs)
        self.loss_func = getattr(run.trainer, "compute_loss_func", None)
        self.count_watch = CountWatch()
        self.are_steps_read = self.is_in_trainers_step = False
        # Filled in as the loss is computed.
        self.loss: Any = None  # what `compute_loss` returned to Trainer's step
        self.has_other_labels = False
        self.has_other_count = False  # than Trainer's, or than none
        self.smoothed_shifted: bool | None = None  # set if Trainer's label smoother was called
        self.to_log: Callable[[Any], Any] = lambda returned: returned
        self._prepared = Window([], 1)  # the labels on their device, as `compute_loss` got them
        self._edge: graph.Edge | None = None  # of `loss`, which Trainer may scale in place
        self._trainers_node: Any = None
        self._by_ranks: Any = None
        self._awaits_trainers_backward = False
        # And at Trainer's own backward.
        self.backward: Backward | None = None
        self.verdict = Verdict(Kind.UNKNOWN)

    @property
    def is_watched(self) -> bool:
        return self.count_watch.is_open

    @property
    def has_stock_loss(self) -> bool:
        """Whether the libraries computed it, and any code of the user's only passed it on."""
        if self.backward is None or not self.backward.is_trainers_loss:
            return False
        if self.loss_func is not None or self.has_other_count:
            return False
        if self.smoothed_shifted is not None:
            return self.run.once(origin.is_librarys, self.run.trainer.label_smoother)
        return self.run.has_stock_head

    @contextlib.contextmanager
    def watching(self) -> Iterator[Any]:
        """Yields the count to pass on."""
        trainer = self.run.trainer
        run = self.run
        run.compiles = run.compiles or run.once(_is_compiled, run, self.model)
        with contextlib.ExitStack() as watches:
            if not run.compiles:
                watches.enter_context(self.count_watch.opened())
            if not run.compiles and not run.is_stock:
                note = functools.partial(setattr, self, "are_steps_read", True)
                watches.enter_context(reads(trainer.args, "gradient_accumulation_steps", note))
                watches.enter_context(reads(trainer, "current_gradient_accumulation_steps", note))
            if isinstance(self.model, torch.nn.DataParallel):
                scatter = functools.partial(self._scatter, self.model.scatter)
                watches.enter_context(override_name(vars(self.model), "scatter", scatter))
            yield self.count_watch.on(self.count)
        run.compiles |= self.count_watch.met_the_compiler

    def _scatter(self, scatter: Callable[..., Any], args: Any, kwargs: Any, devices: Any) -> Any:
        """DataParallel copies the count in compiled code, where the watch would lose it."""
        count = kwargs.get(COUNT)
        if count is plain(count):
            return scatter(args, kwargs, devices)
        args, parts = scatter(args, {**kwargs, COUNT: plain(count)}, devices)
        on = self.count_watch.on
        return args, tuple({**part, COUNT: on(part[COUNT])} if part else part for part in parts)

    def in_trainers_step(self, step: Callable[[], Any]) -> Any:
        trainer = self.run.trainer
        compute_loss = trainer.compute_loss

        @functools.wraps(compute_loss)
        def note_loss(model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
            self._awaits_trainers_backward = False
            self._prepared.note_labels(inputs)
            loss = compute_loss(model, inputs, *args, **kwargs)
            if torch.is_tensor(loss) and loss.requires_grad:
                self.loss = loss = loss.clone() if loss.is_leaf else loss  # a leaf has no node
                self._edge, self._awaits_trainers_backward = graph.edge_of(loss), True
            return loss

        is_inside = override_name(vars(self), "is_in_trainers_step", True)
        with is_inside, override_name(vars(trainer), "compute_loss", note_loss):
            returned = step()
        to_log, self.to_log, self._awaits_trainers_backward = self.to_log, lambda same: same, False
        return to_log(returned)

    def note_inputs(self, inputs: Any, count: Any) -> None:
        """Those that reach Trainer's own `compute_loss`."""
        if not torch.is_grad_enabled():  # an evaluation inside the step
            return
        self.has_other_labels |= not self._prepared.was_fetched_with(labels.labels_of(inputs))
        is_ours = count is None or plain(count) is self.count
        self.has_other_count |= not is_ours or COUNT in inputs

    def note_trainers_loss(self, loss: Any, is_multiplied: bool) -> None:
        node = getattr(loss, "grad_fn", None)
        if node is not None:
            self._trainers_node = node
            is_product = graph.kind_of(node).startswith("MulB")
            self._by_ranks = node if is_multiplied and is_product else None

    def read(self, loss: Any, options: dict[str, Any]) -> Backward:
        """What `accelerator.backward(loss, **options)` is about to do."""
        is_trainers, self._awaits_trainers_backward = self._awaits_trainers_backward, False
        edge = self._edge if is_trainers and self._edge else graph.edge_of(loss)
        terms = graph.terms_of(edge, self._by_ranks)
        weight, is_divided = self._weight_from_trainer(loss.grad_fn, edge[0])
        ranks, backend = self._ranks(terms), self._weight_from_backend(options)
        given = Given(weight, ranks, backend, is_divided, *self._under_data_parallel(terms, ranks))
        seen = Backward(edge, terms, given, is_trainers, edge[0] is self._trainers_node)
        if is_trainers:
            self.backward = seen
        return seen

    def _under_data_parallel(self, terms: list[graph.Term], ranks: float) -> tuple[float, float]:
        """Both surpluses of `Given`. Trainer averages the replicas, whose shares should add up."""
        args = self.run.trainer.args
        if args.n_gpu <= 1:
            return 1, 1
        # From 4.57 the count has a row for each GPU, and is divided by them unless the loss is
        # multiplied.
        has_rows = torch.is_tensor(self.count) and self.count.numel() == args.n_gpu
        if any(term.is_compiled for term in terms):  # which hides the replicas
            return 1, 1 if has_rows else math.nan
        divisor = args.n_gpu if has_rows and not args.average_tokens_across_devices else 1
        replicas = [term for term in terms if term.replica is not None]
        if not replicas:
            return ranks, divisor
        is_multiplied = all(term.is_times_ranks for term in replicas)
        return 1, divisor / (1 if is_multiplied else args.n_gpu)

    def _weight_from_trainer(self, node: Any, last: Any) -> tuple[float, bool]:
        """Its step averages the replicas, and divides or multiplies by the steps, by release."""
        trainer, weight, is_divided = self.run.trainer, 1.0, False
        steps = trainer.args.gradient_accumulation_steps
        weights = {"Div": 1 / usual_steps(trainer), "Mul": steps, "Mea": 1}
        while node is not last:
            kind = graph.kind_of(node)[:3]
            if kind not in weights:
                return math.nan, False
            weight, is_divided = weight * weights[kind], is_divided or kind == "Div"
            node = node.next_functions[0][0]
        return weight, is_divided

    def _weight_from_backend(self, options: dict[str, Any]) -> float:
        engine = self.run.engine
        if engine is None:
            return float(1 / self.run.trainer.accelerator.gradient_accumulation_steps)
        divides = getattr(engine, "scale_wrt_gas", None)
        if divides is None:
            divides = options.get("scale_wrt_gas", True)
        return 1 / engine.gradient_accumulation_steps() if divides else 1.0

    def _ranks(self, terms: list[graph.Term]) -> float:
        each = {term.is_times_ranks for term in terms}
        if True not in each:
            return 1
        ranks = graph.factor_of((self._by_ranks, "other"))
        if math.isnan(ranks):
            ranks = self.run.trainer.accelerator.num_processes
        return math.nan if ranks > 1 and (self.run.splits_rows or False in each) else ranks


def _is_compiled(run: Run, model: Any) -> bool:
    """A watched number would be traced, and the code compiled twice."""
    loss_func = getattr(run.trainer, "compute_loss_func", None)
    return origin.is_compiled(model, run.compute_loss, run.training_step, loss_func)
