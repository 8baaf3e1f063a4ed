pub mod ocm;
