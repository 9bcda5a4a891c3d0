//! A real control plane, and stand-ins for Teleport and tbot. None of it is linked into `berth`.
