//! Who may call each gRPC method. A method that is not listed here cannot be called.

use leasehold_model::{Refusal, code};

use crate::access::Rule;
use crate::http::route::{Answerer, Policy, Repeat, Reply};

pub(crate) fn policy(path: &str) -> Result<Policy, Refusal> {
    let (rule, answerer, reply) = match path {
        "/leasehold.v1.Scheduler/Submit" => (Rule::Submit, Answerer::Active, Reply::Whole),
        "/leasehold.v1.Scheduler/ReadLog" => (Rule::Look, Answerer::Active, Reply::Stream),
        "/leasehold.v1.Scheduler/Work" => (Rule::Work, Answerer::Active, Reply::Stream),
        "/leasehold.v1.Scheduler/AppendLog"
        | "/leasehold.v1.Scheduler/Deliver"
        | "/leasehold.v1.Scheduler/ReportDeath" => (Rule::Work, Answerer::Active, Reply::Whole),
        _ => return Err(Refusal::new(code::NOT_FOUND, format!("there is no gRPC method {path}"))),
    };
    // A gRPC client repeats its own calls.
    Ok(Policy { rule, repeat: Repeat::Never, answerer, reply })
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
                let policy = policy(&path).unwrap_or_else(|_| panic!("give {path} a rule"));
                assert_ne!(policy.rule, Rule::Anyone, "{path}");
                assert_eq!(policy.reply == Reply::Stream, method.server_streaming(), "{path}");
            }
        }
    }
}
