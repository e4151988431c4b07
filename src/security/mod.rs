//! Who is at the other end of a connection, and what they may do: TLS, SASL and ACLs. It knows no request.

mod access;
mod acl;
mod acls;
mod channel;
mod doors;
mod flaws;
mod keys;
mod names;
mod reload;
pub mod sasl;
mod scram;
#[cfg(test)]
mod tests;

pub use access::Access;
pub use acl::{Acl, CLUSTER_NAME, Filter, Kind, Operation, Pattern, Permission, Rule};
pub use acls::{Acls, Caller};
pub use channel::{Channel, is_tls_failure};
pub use doors::Security;
pub use scram::{Credential, Credentials, Hash, ITERATIONS, Salted, Users, read_password};
