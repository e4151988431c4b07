//! The requests about logins, users and access rules.

use super::*;

apis! {
    SaslHandshake 0..=1 => { mechanism: Text }
    SaslAuthenticate 0..=2 => { token: Bytes }
    DescribeAcls 1..=3 => {
        kind: I8, name: Text, pattern: I8, principal: Text, host: Text, operation: I8, permission: I8,
    }
    CreateAcls 1..=3 => {
        acls: array!(kind: I8, name: Text, pattern: I8, principal: Text, host: Text, operation: I8, permission: I8),
    }
    DeleteAcls 1..=3 => {
        filters: array!(kind: I8, name: Text, pattern: I8, principal: Text, host: Text, operation: I8, permission: I8),
    }
    DescribeClientQuotas 0..=1 => { components: array!(kind: Text, match_type: I8, name: Text), strict: BOOL }
    DescribeUserScramCredentials 0..=0 => { users: array!(name: Text) }
    AlterUserScramCredentials 0..=0 => {
        deletions: array!(name: Text, mechanism: I8),
        upsertions: array!(name: Text, mechanism: I8, iterations: I32, salt: Bytes, salted_password: Bytes),
    }
}
