//! Converts Python arguments to the core's types. Every error names its parameter.

mod arrays;
mod constraints;
mod coordinates;
mod dims;
mod estimate;
mod inputs;
mod limits;
mod matrices;
mod model;
mod objective;
mod scalars;

pub use arrays::{WeightArray, parse_booleans, parse_floats, parse_integers};
pub use constraints::Constraints;
pub use coordinates::{CoordinateArguments, Coordinates};
pub use dims::Dims;
pub use estimate::Estimate;
pub use inputs::Inputs;
pub use limits::Limits;
pub use matrices::Entries;
pub use model::ModelHandle;
pub use objective::{check_objective, parse_objective};
pub use scalars::{parse_count, parse_number};
