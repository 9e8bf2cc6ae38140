//! The extension module `progent._native`: the Rust core, as the Python package uses it.
//!
//! It is private, and `progent/_native.pyi` describes it. Values come in as Python objects, and those that go out are
//! JSON text, which the package turns into its own types.

mod enforcer;
mod json;
mod policy;
mod rules;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::enforcer::{Authorization, Enforcer};
    #[pymodule_export]
    use crate::json::is_json;
    #[pymodule_export]
    use crate::policy::Policy;
    #[pymodule_export]
    use crate::rules::{Rules, Schema};
    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
