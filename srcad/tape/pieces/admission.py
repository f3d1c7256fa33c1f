"""What has to hold, beyond its guard, for a piece to do just what the tape would."""

from __future__ import annotations

import logging
import sys
import warnings
from collections.abc import Iterator, Sequence
from types import FunctionType, ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from srcad import libraries
from srcad.compiler.ir.nodes import calls_in, operand_kind
from srcad.compiler.sites import Conduct, Site
from srcad.compiler.specialize.outside import Access
from srcad.dispatch.pieces import Entered, Piece
from srcad.kinds import Scalar, is_inexact
from srcad.rules.solvers.compiled_roots import highest_order
from srcad.tape.libraries import has_unstored_entries
from srcad.tape.operations import unseen_stores
from srcad.tape.pieces import lists
from srcad.tape.pieces.executions import crossings_of
from srcad.tape.values import structures
from srcad.tape.values.buffers import root_of
from srcad.tape.values.classes import MISSING
from srcad.tape.values.reach import (
    LEAVES,
    global_names,
    origins_within,
    reachable_by_library,
    stored_globals,
)

if TYPE_CHECKING:
    from srcad.tape.sweep import Sweep


class Refused(Exception):
    """The piece may not run. It might, if `sites` were not plain calls."""

    def __init__(self, reason: str, sites: Sequence[Site] = ()) -> None:
        super().__init__(reason)
        self.sites = sites


def admit(sweep: Sweep, entered: Entered, inputs: Sequence[Any]) -> list[tuple[Sweep, Site]]:
    """Raises `Refused`, or returns the sites whose objects each sweep has to mark afterwards."""
    piece, kernel = entered.piece, entered.piece.kernel
    if kernel.sites and sweep.account.pending:
        raise Refused("an earlier piece has stopped, and its calls are being answered")
    for variables in filter(None, (each.variables for each in sweep.sweeps)):
        if variables.are_in(piece.inlined, entered.seen):
            raise Refused("calc_gradient follows its variables")
        if variables.may_come_late and _has_several_results(piece):
            raise Refused("calc_gradient may need one of its results, with its uses inside it")
    if sweep.is_nested and len(sweep.sweeps) > highest_order(calls_in(kernel.block)):
        raise Refused("a compiled root has only two derivatives")
    if not all(lists.is_constant(sweep, entered, entered.given[k]) for k in piece.tables):
        raise Refused("a long list of rows holds a derivative, or is changed")
    reached = {site: _reached(site, entered.given) for site in kernel.sites}
    for items in reached.values() if piece.written else ():
        items += [array for item in items for array in sweep.holders.memory_of(item)]
    if clashing := [site for site in reached if _interferes(site, reached[site], entered)]:
        raise Refused("a library's function may use the same state as the code around it", clashing)
    marked, keys = [], [entered.given[k] for k in piece.constant_keys]
    for each in sweep.sweeps:
        _require_nothing_marked(each, entered)
        _require_one_copy(each, entered)
        if piece.constant_keys and origins_within(each, keys):
            raise Refused("the keys of a dict hold a derivative")
        for position in piece.written:
            _require_one_name(each, inputs[position])
        active = tuple(k for k, value in enumerate(inputs) if each.ref(value) is not None)
        if not set(active).isdisjoint(piece.unseen_by_rules):
            raise Refused("a function with a rule of the user's reads an active value")
        if each.has_integers and active and _rounds_floats(entered):
            raise Refused("it may divide an integer that is differentiated as a float")
        reaching = frozenset(s for s in reached if any(map(each.origins_of, reached[s])))
        found = crossings_of(kernel, active, reaching)
        if found.unsafe:
            raise Refused("a derivative may pass through a library's code", found.unsafe)
        if found.without_rule is not None:
            raise Refused(f"{found.without_rule.entry.name} cannot be compiled in this form")
        marked += [(each, site) for site in found.hiding]
    return marked


def _has_several_results(piece: Piece) -> bool:
    """Whether one of its results that hold floats could have been computed from another."""
    kinds = dict(enumerate(map(operand_kind, piece.kernel.block.yields)))
    floats = [k for k, kind in kinds.items() if is_inexact(kind)]
    arrays = {*dict(piece.arrays), *range(len(kinds) - len(piece.written), len(kinds))}
    is_list = any(type(kinds[k]) is not Scalar and k not in arrays for k in floats)
    return is_list or len(floats) > 1


def _require_one_copy(sweep: Sweep, entered: Entered) -> None:
    """An object that an argument holds twice has two copies, which a piece would take for two."""
    piece, given = entered.piece, entered.given
    changed = [(each.owner, each.name) for each in piece.changes if each.access is Access.ATTRIBUTE]
    owners = {(id(unseen_stores.original(sweep, given[k])), name): k for k, name in changed}
    for position, name in (*changed, *piece.relied_on) if changed else ():
        owner = given[position]
        writer = owners.get((id(unseen_stores.original(sweep, owner)), name), position)
        if given[writer] is not owner:
            raise Refused(f"it sets `{name}` of an object that it reaches in two ways")


def _rounds_floats(entered: Entered) -> bool:
    return any(
        call.entry.function is np.floor_divide for call in calls_in(entered.piece.kernel.block)
    )


def _require_nothing_marked(sweep: Sweep, entered: Entered) -> None:
    """The guard reads objects directly, and so misses what the tape has noted of them."""
    if sweep.tainted or sweep.digests:
        for value in entered.seen:
            is_marked = type(value) is int and value in sweep.digests
            if is_marked or (isinstance(value, str | bytes) and id(value) in sweep.tainted):
                raise Refused("it reads a value that has lost its derivative")
    if sweep.withheld and any(map(has_unstored_entries, entered.seen)):
        raise Refused("it reads a sparse matrix that leaves out zeros which have a derivative")
    if sweep.tainted or sweep.withheld or sweep.last_seen:
        for position, name in (*entered.piece.relied_on, *entered.piece.read_by_libraries):
            owner = entered.given[position]
            seen = sweep.last_seen.get(id(owner), (None, {}))[1]
            is_stale = (
                name in seen and structures.stored(owner).get(name, MISSING) is not seen[name]
            )
            if is_stale or id(owner) in sweep.tainted or (type(owner), name) in sweep.withheld:
                raise Refused(f"it reads `{name}`, which may have lost its derivative")


def _require_one_name(sweep: Sweep, array: Any) -> None:
    """All of the array is written back, which must not reach another identity of its memory."""
    root, owner = root_of(array, sweep.key), root_of(array)
    sharing = sweep.sharings.get(id(owner))
    roots = [member.root() for member in sharing.members] if sharing else []
    others = [each for each in roots if each is not None and each is not root]
    is_view_of_active = root is not owner and id(owner) in sweep.buffers
    if is_view_of_active or any(np.may_share_memory(array, other) for other in others):
        raise Refused("it writes to an array that has several derivatives")


def _reached(site: Site, given: Sequence[Any]) -> list[Any]:
    roots = [given[position] for position in site.given]
    if site.conduct is Conduct.REPORTS:
        roots += [logging.root, sys.stdout, sys.stderr, warnings.showwarning]
    return list(reachable_by_library(roots))


def _interferes(site: Site, reached: list[Any], entered: Entered) -> bool:
    """Whether the call could see what the piece has yet to commit, or change what it has read."""
    piece, given = entered.piece, entered.given
    objects = [item for item in reached if type(item) not in LEAVES]
    shared = {id(given[change.owner]) for change in piece.changes}
    arrays = [entered.inputs[position] for position in piece.written]
    if not site.only_reads:
        owners = (given[position] for position, _ in piece.relied_on)
        shared |= {id(each) for each in owners if not isinstance(each, type | ModuleType)}
        if site.conduct is Conduct.MAY_FOLLOW and not all(map(_keeps_arrays, _given(site, given))):
            arrays = [value for value in entered.inputs if type(value) is np.ndarray]
    written = {change.name for change in piece.changes if change.access is Access.GLOBAL}
    for item in objects:
        if id(item) in shared:
            return True
        if isinstance(item, np.ndarray) and any(np.may_share_memory(item, a) for a in arrays):
            return True
        is_users = type(item) is FunctionType and not libraries.is_installed(
            libraries.module_of(item)
        )
        if is_users and (stored_globals(item.__code__) or written & global_names(item.__code__)[0]):
            return True
    return False


def _given(site: Site, given: Sequence[Any]) -> Iterator[Any]:
    return (given[position] for position in site.given)


def _keeps_arrays(value: Any) -> bool:
    """SciPy's trees, splines and distributions never write to the arrays that they hold."""
    return libraries.home_of(value).startswith(
        ("scipy.spatial", "scipy.interpolate", "scipy.stats")
    )
