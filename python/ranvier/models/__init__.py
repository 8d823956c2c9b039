"""Neurons, synapses and surrogate gradients, in plain JAX.

Each part is an immutable pytree. `part.init(shape)` gives its state at rest, and
`part.step(state, input)` gives the next state and an output, so a part is a step of `lax.scan` or
`fused_scan` as it stands. `shape` is the number of neurons, or `(trials, neurons)`. STDP takes
only `trials=`, since its matrix gives the shape.

A parameter is one number, or an array with one for each neuron. Parameters are the pytree's leaves,
so they can be learned; `dt` is not. They are plain numbers, in the units that each part states.
"""

from ranvier._runtime.public import publish as _publish
from ranvier.models._hodgkin_huxley import HodgkinHuxley as HodgkinHuxley
from ranvier.models._hodgkin_huxley import HodgkinHuxleyState as HodgkinHuxleyState
from ranvier.models._leaky import LIF as LIF
from ranvier.models._leaky import AdaptiveLIF as AdaptiveLIF
from ranvier.models._leaky import AdaptiveLIFState as AdaptiveLIFState
from ranvier.models._leaky import CurrentLIF as CurrentLIF
from ranvier.models._leaky import CurrentLIFState as CurrentLIFState
from ranvier.models._leaky import LeakyReadout as LeakyReadout
from ranvier.models._leaky import LIFState as LIFState
from ranvier.models._nonlinear import AdEx as AdEx
from ranvier.models._nonlinear import AdExState as AdExState
from ranvier.models._nonlinear import Izhikevich as Izhikevich
from ranvier.models._nonlinear import IzhikevichState as IzhikevichState
from ranvier.models._stdp import PairSTDP as PairSTDP
from ranvier.models._stdp import STDPState as STDPState
from ranvier.models._stdp import TripletSTDP as TripletSTDP
from ranvier.models._surrogates import Arctan as Arctan
from ranvier.models._surrogates import Boxcar as Boxcar
from ranvier.models._surrogates import FastSigmoid as FastSigmoid
from ranvier.models._surrogates import Triangle as Triangle
from ranvier.models._synapses import Alpha as Alpha
from ranvier.models._synapses import AlphaState as AlphaState
from ranvier.models._synapses import Exponential as Exponential
from ranvier.models._synapses import TsodyksMarkram as TsodyksMarkram
from ranvier.models._synapses import TsodyksMarkramState as TsodyksMarkramState

_publish(globals())
