"""Where the derivatives of a piece's inputs go: to which outputs, and into which plain calls."""

from __future__ import annotations

from srcad.compiler.analysis.activity import active_values
from srcad.compiler.analysis.aliasing import Memory
from srcad.compiler.ir.nodes import Call, Value, calls_in, inputs_of, values_in
from srcad.compiler.sites import Conduct, Other, Site, leaves
from srcad.compiler.specialize.plain import SITE_CALL
from srcad.datatypes import dataclass
from srcad.dispatch.kernels import Kernel
from srcad.kinds import Opaque, is_inexact
from srcad.rules.entry import Form

_TEXT = Opaque(str)


@dataclass(frozen=True)
class Crossings:
    # The outputs that depend on the active inputs.
    outputs: tuple[int, ...]
    # The sites that the tape would follow, or whose results would carry a derivative.
    unsafe: tuple[Site, ...]
    # The sites whose objects take in active values, and so have to be marked.
    hiding: tuple[Site, ...]
    # A call that a derivative passes through, and that has no rule in compiled code.
    without_rule: Call | None


def crossings(kernel: Kernel, active: tuple[int, ...], reaching: frozenset[Site]) -> Crossings:
    """`active` are positions of inputs. The `reaching` sites are given objects that are active."""
    block, memory = kernel.block, Memory(kernel.block)
    site_of = dict(zip(block.params[len(kernel.inputs) :], kernel.sites, strict=True))
    calls = [(call, site_of[call.subject]) for call in calls_in(block) if call.entry is SITE_CALL]
    texts = [call for call in calls_in(block) if [v.kind for v in call.results] == [_TEXT]]
    operands = [
        value for call in (*texts, *(call for call, _ in calls)) for value in inputs_of(call)
    ]
    inputs, outputs = [block.params[k] for k in active], values_in(block.yields)
    varied = active_values(block, memory, inputs, [*outputs, *operands])
    shows_varied = any(not varied.isdisjoint(inputs_of(call)) for call in texts)

    def is_varied(value: Value) -> bool:
        return value in varied or (shows_varied and value.kind == _TEXT)

    given = {
        site for call, site in calls if site in reaching or any(map(is_varied, inputs_of(call)))
    }
    given = {site for site in given if site.conduct is not Conduct.REPORTS}
    unsafe = {site for site in given if site.conduct is Conduct.MAY_FOLLOW and not _counts(site)}
    hiding = {site for site in given if site.conduct is Conduct.HIDES}
    marked = _sharing_objects(hiding, kernel.sites)
    for call, site in calls:
        is_unknown = site in marked and active_values(block, memory, call.results, outputs)
        if is_unknown or (_may_keep(site) and any(map(memory.is_written, call.args))):
            unsafe.add(site)
    useful = active_values(block, memory, inputs, outputs)
    whole = (call for call in calls_in(block) if call.entry.form is Form.COMPOSITE)
    return Crossings(
        tuple(
            k for k, value in enumerate(block.yields) if type(value) is Value and value in useful
        ),
        tuple(unsafe),
        tuple(marked),
        next((call for call in whole if not useful.isdisjoint(call.results)), None),
    )


def _counts(site: Site) -> bool:
    """Whether all that it gives is integers, as a search for neighbours does."""
    found = leaves(site.layout)
    return bool(found) and not any(isinstance(k, Other) or is_inexact(k) for k in found)


def _may_keep(site: Site) -> bool:
    """It is given copies, which would not show later writes."""
    has_holder = site.takes_handles or Other.OBJECT in leaves(site.layout) or site.is_method
    return site.conduct is Conduct.MAY_FOLLOW and has_holder


def _sharing_objects(hiding: set[Site], sites: list[Site]) -> set[Site]:
    """These, and the sites that may be given an object which one of them has had."""
    marked = set(hiding)
    while True:
        objects = {position for site in marked for position in site.given}
        has_handles = any(s.takes_handles or Other.OBJECT in leaves(s.layout) for s in marked)
        more = {
            site
            for site in sites
            if site not in marked and site.conduct is not Conduct.REPORTS
            if not objects.isdisjoint(site.given) or (has_handles and site.takes_handles)
        }
        if not more:
            return marked
        marked |= more
