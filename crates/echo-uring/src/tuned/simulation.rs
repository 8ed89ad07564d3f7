//! Drives the echo logic against a simulated kernel.
