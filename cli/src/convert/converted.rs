//! One document of the input after its conversion.

use crate::input::Source;

pub struct Converted {
    /// Has the converted objects, but still the original text.
    pub source: Source,
    pub changed: bool,
    /// Whether each of its PlacementRules has become a Placement that selects the same clusters.
    pub is_equivalent: bool,
}
