pub mod eligibility;
pub mod matches;
pub mod taint;
