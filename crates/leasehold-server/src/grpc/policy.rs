//! Who may call each gRPC method. A method that is not listed here cannot be called.

use leasehold_api::Rule;
use leasehold_api::policy::{Answerer, Policy, Repeat, Reply};

pub(crate) fn policy(path: &str) -> Option<Policy> {
    let (rule, answerer, reply) = match path {
        "/leasehold.v1.Scheduler/Submit" => (Rule::Submit, Answerer::Active, Reply::Whole),
        "/leasehold.v1.Scheduler/ReadLog" => (Rule::Look, Answerer::Active, Reply::Stream),
        "/leasehold.v1.Scheduler/Work" => (Rule::Work, Answerer::Active, Reply::Duplex),
        "/leasehold.v1.Scheduler/AppendLog"
        | "/leasehold.v1.Scheduler/Deliver"
        | "/leasehold.v1.Scheduler/ReportDeath" => (Rule::Work, Answerer::Active, Reply::Whole),
        "/leasehold.v1.Scheduler/Ask" => (Rule::Work, Answerer::Active, Reply::Awaited),
        "/grpc.health.v1.Health/Check" => (Rule::Anyone, Answerer::EachReplica, Reply::Whole),
        "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo"
        | "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo" => {
            (Rule::Look, Answerer::EachReplica, Reply::Duplex)
        }
        _ => return None,
    };
    // A gRPC client repeats its own calls.
    Some(Policy { rule, repeat: Repeat::Never, answerer, reply, takes_other_media: false })
}

#[cfg(test)]
mod tests {
    use prost::Message;
    use prost_types::FileDescriptorSet;

    use super::*;

    #[test]
    fn every_method_of_the_proto_file_has_a_rule() {
        let file = &FileDescriptorSet::decode(leasehold_proto::DESCRIPTORS).unwrap().file[0];
        assert!(!file.service.is_empty());
        for service in &file.service {
            for method in &service.method {
                let path = format!("/{}.{}/{}", file.package(), service.name(), method.name());
                let policy = policy(&path).unwrap_or_else(|| panic!("give {path} a rule"));
                assert_ne!(policy.rule, Rule::Anyone, "{path}");
                let streams = matches!(policy.reply, Reply::Stream | Reply::Duplex);
                assert_eq!(streams, method.server_streaming(), "{path}");
                assert_eq!(policy.reply == Reply::Duplex, method.client_streaming(), "{path}");
            }
        }
    }
}
