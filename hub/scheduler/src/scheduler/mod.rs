//! The [`Scheduler`]: it receives every change to an object, queues the Placements that the change can affect, and
//! runs them when asked.
//!
//! A change to a cluster or a score costs one test for each Placement, whatever the size of the fleet.
//!
//! | File | Methods |
//! |---|---|
//! | `state` | Construction, the queue, and what the other files share |
//! | `put_cluster`, `put_placement`, `put_capacity` | Receiving objects |
//! | `cel_budget` | Evaluating CEL a bounded amount at a time |
//! | `reserve` | Giving older Placements the first claim on capacity |
//! | `step` | Running a Placement |
//! | `preview` | Asking what a run would do |

mod cel_budget;
mod last_run;
mod preview;
mod provisional;
mod put_capacity;
mod put_cluster;
mod put_placement;
mod reserve;
mod state;
mod step;
mod work_queue;

pub use state::Scheduler;
