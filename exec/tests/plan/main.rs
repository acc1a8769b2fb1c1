//! Memory plans against llama.cpp's own figures, and on headers that make no sense.

#[path = "../../../tests/memory/headers.rs"]
mod headers;
mod recorded;
mod shapes;
