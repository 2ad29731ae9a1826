//! Tools that `tool add` builds from source or from a component, and the results that they can give.

mod adding;
mod bindings;
mod component;
mod javascript;
mod python;
mod results;
mod sql;
mod trying;
mod wassette;
