//! A list from the API, the runtime or the kernel is either complete or an error that names the cause.

mod api;
mod kernel;
mod runtime;
