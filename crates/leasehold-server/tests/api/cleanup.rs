//! A cleanup runs whatever its job's outputs have come to.

use leasehold_proto::v1;
use prost::Message;
use serde_json::json;

use crate::rig::Rig;

#[test]
fn a_cleanup_gets_the_outputs_that_fit_and_its_log_says_which_did_not() {
    let mut rig = Rig::new();
    let admin = rig.admin();
    let steps = json!({
        "bulk": {"kind": "k", "each": vec![0; 36]},
        "folder": {"kind": "k", "input": "small"},
        "last": {"kind": "k", "input": "fails"},
    });
    admin.post("/v1/jobs", json!({"tasks": steps, "cleanup": {"kind": "cleanup"}})).ok();
    let take = |kind| {
        let poll = json!({"worker": "w", "kinds": [kind], "max": 100, "wait": "1m"});
        admin.post("/v1/leases", poll).ok()["leases"].as_array().unwrap().clone()
    };
    for lease in take("k") {
        let token = &lease["token"];
        match lease["input"].as_str() {
            Some("fails") => admin.post("/v1/leases/fail", json!({"token": token, "error": "no"})),
            Some(_) => admin.post("/v1/leases/complete", json!({"token": token, "output": "/tmp/x"})),
            None => {
                admin.post("/v1/leases/complete", json!({"token": token, "output": "x".repeat(1_000_000)}))
            }
        }
        .ok();
    }

    let lease = take("cleanup").remove(0);
    assert_eq!(lease["states"], json!({"bulk": "succeeded", "folder": "succeeded", "last": "failed"}));
    assert_eq!(lease["needs"]["folder"], "/tmp/x", "a small output comes after the large ones");
    let bulk = lease["needs"]["bulk"].as_array().unwrap();
    assert_eq!((bulk.len(), bulk.iter().filter(|output| output.is_null()).count()), (36, 3));

    // A worker counts its log from 0, and knows nothing of the note. Nor does the next server.
    rig.restart();
    let admin = rig.admin();
    let token: leasehold_model::Token = lease["token"].as_str().unwrap().parse().unwrap();
    let append =
        v1::AppendLogRequest { token: token.to_bytes().into(), offset: 0, data: b"removed\n".into() };
    admin.grpc("AppendLog", &append.encode_to_vec()).message::<v1::Done>();
    let note = "[leasehold: this cleanup gets null for 3 of 38 outputs, in \"bulk\", because the outputs of its \
                needs have more than 32 MiB: pass paths instead of data]\n";
    assert_eq!(admin.get(&format!("/v1/tasks/{}/logs", token.task)).text(), format!("{note}removed\n"));
    let page = admin.get(&format!("/ui/tasks/{}", token.task)).text();
    assert!(page.contains("instead of data]\nremoved\n"));

    let offset = note.len() as u64 + 2;
    let resume = v1::ReadLogRequest { task: token.task.to_string(), offset, ..Default::default() };
    let rest = admin.grpc("ReadLog", &resume.encode_to_vec()).message::<v1::LogChunk>();
    assert_eq!((rest.offset, &rest.data[..]), (offset, &b"moved\n"[..]));
}
