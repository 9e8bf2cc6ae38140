//! Everyday jobs with the real programs, under the default policy. They are slow and install packages, so they are
//! ignored here and run by `scripts/projects`.

mod databases;
mod monorepo;
mod packages;
mod private_indexes;
mod shared_installs;
mod vite;
