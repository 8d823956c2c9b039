"""Cells with a spiking soma and a long dendrite, in braincell."""

from collections.abc import Callable
from typing import Any

import braincell
import brainunit as u
import script
from braincell import mech
from braincell.filter import AllRegion, RootLocation, branch_in


def cable(_: int) -> Callable[[], Any]:
    """Its result is the soma's voltage."""
    soma = braincell.Branch.from_lengths(
        lengths=[20.0] * u.um, radii=[10.0, 10.0] * u.um, type="soma"
    )
    shape = braincell.Morphology.from_root(soma, name="soma")
    shape.soma.dendrite = braincell.Branch.from_lengths(
        lengths=[600.0] * u.um, radii=[1.5, 0.5] * u.um, type="dendrite"
    )
    cell = braincell.Cell(shape, pop_size=16, cv_policy=braincell.MaxCVLen(20 * u.um))
    density = u.mS / u.cm**2
    passive = mech.CableProperty(
        resting_potential=-65.0 * u.mV,
        membrane_capacitance=1.0 * u.uF / u.cm**2,
        axial_resistivity=100.0 * u.ohm * u.cm,
    )
    cell.paint(AllRegion(), passive)
    cell.paint(AllRegion(), mech.Channel("IL", g_max=0.1 * density, E=-65 * u.mV))
    cell.paint(branch_in("type", "soma"), mech.Channel("Na_HH1952", g_max=120 * density))
    cell.paint(branch_in("type", "soma"), mech.Channel("K_HH1952", g_max=36 * density))
    clamp = mech.CurrentClamp(delay=5 * u.ms, durations=500 * u.ms, amplitudes=0.3 * u.nA)
    cell.place(RootLocation(0.5), clamp)
    cell.place(RootLocation(0.5), mech.StateProbe())

    def simulate() -> Any:
        (trace,) = cell.run(dt=0.025 * u.ms, duration=500 * u.ms).traces.values()
        return trace / u.mV

    return simulate


if __name__ == "__main__":
    script.main(cable)
