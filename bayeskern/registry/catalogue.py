"""Plugin discovery, and lookup by name."""

import difflib
import inspect
import pickle
import re
import threading
import warnings
from collections import deque
from contextlib import suppress
from importlib.metadata import EntryPoint, distribution, entry_points
from types import SimpleNamespace
from typing import Any, NamedTuple

import pluggy
from joblib import wrap_non_picklable_objects

from bayeskern.registry import hookspecs


class Kind(NamedTuple):
    noun: str
    hook: str
    method: str  # what marks a class as one of this kind
    example: str
    is_lenient: bool = False  # whether names ignore case and punctuation, and classes have `aliases`


KINDS = {
    "kernels": Kind("kernel", "bayeskern_kernels", "gram", "RBF"),
    "likelihoods": Kind("likelihood", "bayeskern_likelihoods", "distribution", "gaussian", is_lenient=True),
    "engines": Kind("engine", "bayeskern_engines", "build", "sparse", is_lenient=True),
    "strategies": Kind("strategy", "bayeskern_mkl_strategies", "learn", "LpNorm"),
    "hyperkernels": Kind("hyperkernel", "bayeskern_hyperkernels", "forward", "Harmonic"),
}
BUILT_IN = [EntryPoint("bayeskern", "bayeskern.builtin", "bayeskern")]
HYPERKERNEL_ARGUMENTS = 5  # of `forward(self, x, x2, z, z2)`

Packed = dict[tuple[str, str], bytes]  # pickled classes, by kind and name


class Entry(NamedTuple):
    cls: type
    provider: str


class Provider(NamedTuple):
    """What came of one entry point."""

    name: str
    package: str
    classes: dict[str, list[str]]  # by kind
    faults: list[str]


class Catalogue:
    """The classes that plugins provide. Entry points are imported at the first lookup."""

    def __init__(self) -> None:
        self._manager = pluggy.PluginManager("bayeskern")
        self._manager.add_hookspecs(hookspecs)
        self._entries: dict[str, dict[str, Entry]] = {kind: {} for kind in KINDS}
        self._providers: list[Provider] = []
        self._unloaded: deque[EntryPoint] | None = None
        self._by_hand: set[tuple[str, str]] = set()  # those that no entry point would give another process
        self._received: Packed = {}
        self._lock = threading.RLock()  # re-entrant, as a plugin may look names up while it is imported

    def available(self, kind: str) -> list[str]:
        if kind not in KINDS:
            raise ValueError(f"Unknown kind {kind!r}; choose from {list(KINDS)}.")
        self._load()
        return sorted(self._entries[kind])

    def providers(self) -> list[Provider]:
        self._load()
        return self._providers

    def lookup(self, kind: str, name: str, error: type[Exception] = ValueError) -> Any:
        names = self.available(kind)
        is_lenient = KINDS[kind].is_lenient and error is ValueError
        here = {known: entry.cls for known, entry in self._entries[kind].copy().items()}
        cls = _match(name, here, is_lenient)
        if cls is None or gives_way(cls):
            cls = _match(name, self._unpacked(kind), is_lenient) or cls
        if cls is None:
            spellings = {known.lower(): known for known in names}
            close = difflib.get_close_matches(name.lower(), spellings, n=1)
            hint = f" Did you mean {spellings[close[0]]!r}?" if close else ""
            raise error(
                f"Unknown {KINDS[kind].noun} {name!r}.{hint} Registered: {', '.join(names) or 'none'}. "
                "Install the plugin that provides it, or call bayeskern.register."
            )
        return cls

    def register(self, plugin: Any) -> None:
        self._load()
        if isinstance(plugin, type):
            plugin, provider = _plugin_for(plugin), f"{plugin.__module__}.{plugin.__qualname__}"
        else:
            provider = getattr(plugin, "__name__", None) or type(plugin).__qualname__
        with self._lock:
            provided = self._collect(plugin, provider)
            if clashes := self._clashes(provided):
                raise ValueError(" ".join(clashes) + " Rename the class.")
            for (kind, name), entry in provided.items():
                self._entries[kind][name] = entry
            self._by_hand.update(provided)

    def packed(self) -> Packed:
        """The classes registered by hand, for another process. A script's own go with their code."""
        with self._lock:
            packed = dict(self._received)
            classes = {(kind, name): self._entries[kind][name].cls for kind, name in sorted(self._by_hand)}
        for key, cls in classes.items():
            with suppress(Exception):  # it matters only if it is asked for, and then `lookup` says so
                packed[key] = pickle.dumps(wrap_non_picklable_objects([cls], keep_wrapper=False))
        return packed

    def receive(self, packed: Packed) -> None:
        """Take another process's classes. Each is unpickled only when a lookup needs it."""
        with self._lock:
            self._received = self._received | {k: v for k, v in packed.items() if k not in self._by_hand}

    def _unpacked(self, kind: str) -> dict[str, type]:
        classes = {}
        for (its_kind, name), content in self._received.items():
            if its_kind == kind and self._is_free(kind, name):
                with suppress(Exception):  # its module may be missing here
                    [classes[name]] = pickle.loads(content)
        return classes

    def _load(self) -> None:
        with self._lock:
            if self._unloaded is None:
                self._unloaded = deque(
                    BUILT_IN + sorted(entry_points(group="bayeskern"), key=lambda e: e.name)
                )
            while self._unloaded:
                self._load_one(self._unloaded.popleft())

    def _load_one(self, point: EntryPoint) -> None:
        provider, package = f"{point.name!r} ({point.value})", point.dist or distribution("bayeskern")
        outcome = Provider(point.name, f"{package.name} {package.version}", {}, [])
        self._providers.append(outcome)
        try:
            provided = self._collect(point.load(), provider)
        except (Exception, SystemExit) as error:
            provided = {}
            outcome.faults.append(f"The bayeskern plugin {provider} failed to load: {error!r}")
        outcome.faults.extend(f"{clash} The first is used." for clash in self._clashes(provided))
        for (kind, name), entry in provided.items():
            if name not in self._entries[kind] or (self._is_free(kind, name) and not gives_way(entry.cls)):
                self._entries[kind][name] = entry
            if self._entries[kind][name].cls is entry.cls:
                outcome.classes.setdefault(kind, []).append(name)
        for fault in outcome.faults:
            warnings.warn(fault, stacklevel=2)

    def _collect(self, plugin: Any, provider: str) -> dict[tuple[str, str], Entry]:
        """Call one plugin's hooks alone, so that a fault or a class is traced to its provider."""
        try:
            self._manager.register(plugin, name=provider)
            self._manager.check_pending()
            if not self._manager.get_hookcallers(plugin):
                raise TypeError(f"{provider} has no function marked with @bayeskern.hookimpl.")
            results = {kind: getattr(self._manager.hook, KINDS[kind].hook)() for kind in KINDS}
        finally:
            self._manager.unregister(name=provider)
        provided = {}
        for kind, lists in results.items():
            for cls in (cls for classes in lists for cls in classes):
                if not (isinstance(cls, type) and hasattr(cls, KINDS[kind].method)):
                    raise TypeError(
                        f"{KINDS[kind].hook} must return {KINDS[kind].noun} classes; got {cls!r}."
                    )
                provided[kind, cls.__name__] = Entry(cls, provider)
        return provided

    def _clashes(self, provided: dict[tuple[str, str], Entry]) -> list[str]:
        # The same provider may replace its class: a notebook cell is often run twice.
        return [
            f"The {KINDS[kind].noun} {name!r} is provided by both {old.provider} and {new.provider}."
            for (kind, name), new in provided.items()
            if (old := self._entries[kind].get(name, new)).cls is not new.cls and old.provider != new.provider
            if not (gives_way(old.cls) or gives_way(new.cls))
        ]

    def _is_free(self, kind: str, name: str) -> bool:
        return name not in self._entries[kind] or gives_way(self._entries[kind][name].cls)


def gives_way(cls: type) -> bool:
    """Whether another class may take its name. A subclass does not inherit that."""
    return vars(cls).get("gives_way", False)


def _plugin_for(cls: type) -> SimpleNamespace:
    kind = next((kind for kind in KINDS.values() if hasattr(cls, kind.method)), None)
    # Every torch module has a `forward`, but a hyperkernel's takes two pairs of rows.
    forwards = [inspect.signature(vars(base)["forward"]) for base in cls.__mro__ if "forward" in vars(base)]
    is_plain_module = kind is KINDS["hyperkernels"] and all(
        len(f.parameters) < HYPERKERNEL_ARGUMENTS for f in forwards
    )
    if kind is None or is_plain_module or (kind.is_lenient and not hasattr(cls, "aliases")):
        raise TypeError(
            f"{cls.__name__} is not a kernel, a likelihood, an engine, a strategy or a hyperkernel; subclass "
            "bk.Kernel, bk.Likelihood, bk.Engine, bk.Strategy or bk.Hyperkernel."
        )
    return SimpleNamespace(**{kind.hook: hookspecs.hookimpl(lambda: [cls])})


def _match(name: str, classes: dict[str, type], is_lenient: bool) -> type | None:
    if name in classes or not is_lenient:
        return classes.get(name)
    aliases = {_letters(alias): cls for cls in classes.values() for alias in getattr(cls, "aliases", ())}
    return (aliases | {_letters(known): cls for known, cls in classes.items()}).get(_letters(name))


def _letters(name: str) -> str:
    return re.sub("('s)?[-_ ]", "", name.lower())
