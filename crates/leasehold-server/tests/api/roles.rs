//! Who may call what. The rules are written out here a second time, apart from the server's table.

use serde_json::{Value, json};
use tonic_health::pb::{HealthCheckRequest, HealthCheckResponse};

use crate::rig::{Caller, Rig};

/// Every route of `/openapi.json`, as method and path.
pub fn routes(admin: &Caller) -> Vec<(String, String)> {
    let document = admin.get("/openapi.json").ok();
    let paths = document["paths"].as_object().unwrap().iter();
    let routes: Vec<_> = paths
        .flat_map(|(path, methods)| {
            methods.as_object().unwrap().keys().map(|method| (method.to_uppercase(), path.clone()))
        })
        .collect();
    assert!(routes.len() > 40);
    routes
}

/// The roles that may use a route, and whether a tenant's token may.
fn rule(method: &str, path: &str) -> (&'static [&'static str], bool) {
    match (method, path.trim_start_matches("/v1").split('/').nth(1).unwrap()) {
        (_, "healthz" | "readyz") => (&["nobody", "stranger", "read", "submit", "worker", "admin"], true),
        (_, "tokens" | "hooks") | ("POST" | "PUT" | "DELETE", "queues" | "limits" | "workers") => {
            (&["admin"], false)
        }
        ("GET", "metrics") => (&["read", "submit", "admin"], false),
        (_, "leases") => (&["worker", "admin"], true),
        (
            "GET",
            "tasks" | "jobs" | "schedules" | "workers" | "servers" | "stats" | "queues" | "limits" | "blobs"
            | "events" | "openapi.json",
        ) => (&["read", "submit", "admin"], true),
        (_, "tasks" | "jobs" | "schedules" | "messages" | "blobs") => (&["submit", "admin"], true),
        _ => panic!("say here who may {method} {path}"),
    }
}

/// A caller of each role with and without a tenant, one with no token, and one with a wrong one.
fn everyone(rig: &Rig) -> Vec<(&'static str, bool, Caller)> {
    let mut callers =
        vec![("nobody", false, rig.caller("")), ("stranger", false, rig.caller(&format!("lh_{:064}", 0)))];
    for role in ["read", "submit", "worker", "admin"] {
        callers.extend([None, Some("a")].map(|tenant| (role, tenant.is_some(), rig.as_a(role, tenant))));
    }
    callers
}

#[test]
fn every_route_admits_exactly_its_roles() {
    let rig = Rig::new();
    let callers = everyone(&rig);
    for (method, path) in routes(&rig.admin()) {
        let (roles, admits_tenants) = rule(&method, &path);
        for (role, confined, caller) in &callers {
            let refusal = match *role {
                _ if roles.contains(role) && (admits_tenants || !confined) => None,
                "nobody" | "stranger" => Some(401),
                _ => Some(403),
            };
            let status = caller.send(&method, &path.replace(['{', '}'], ""), ()).status;
            let found = Some(status).filter(|status| [401, 403].contains(status));
            assert_eq!(found, refusal, "{method} {path} by {role}, confined: {confined}");
        }
    }
}

#[test]
fn every_grpc_method_admits_exactly_its_roles() {
    let rig = Rig::new();
    let (lookers, workers) = (&["read", "submit", "admin"][..], &["worker", "admin"][..]);
    let methods = [
        ("Submit", &["submit", "admin"][..]),
        ("ReadLog", lookers),
        ("/grpc.reflection.v1.ServerReflection/ServerReflectionInfo", lookers),
        ("Work", workers),
        ("AppendLog", workers),
        ("Ask", workers),
        ("Deliver", workers),
        ("ReportDeath", workers),
    ];
    for (role, _, caller) in everyone(&rig) {
        for (method, roles) in methods {
            let refusal = match role {
                _ if roles.contains(&role) => None,
                "nobody" | "stranger" => Some("16"),
                _ => Some("7"),
            };
            let answer = caller.grpc(method, &[]);
            let found = Some(answer.header("grpc-status")).filter(|status| ["16", "7"].contains(status));
            assert_eq!(found, refusal, "{method} by {role}");
        }
    }
}

#[test]
fn grpc_has_a_health_check_without_a_token_and_reflection() {
    use prost::Message;
    let rig = Rig::new();
    let health =
        rig.caller("").grpc("/grpc.health.v1.Health/Check", &HealthCheckRequest::default().encode_to_vec());
    assert_eq!(health.message::<HealthCheckResponse>().status().as_str_name(), "SERVING");
    // Field 7, `list_services`, with an empty string.
    for version in ["v1", "v1alpha"] {
        let path = format!("/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo");
        assert!(rig.admin().grpc(&path, &[7 << 3 | 2, 0]).text().contains("leasehold.v1.Scheduler"));
    }
    assert_eq!(rig.admin().grpc("Nothing", &[]).header("grpc-status"), "12");
}

#[test]
fn read_sees_the_names_in_env_but_not_the_values() {
    let rig = Rig::new();
    let (submitter, reader) = (rig.as_a("submit", None), rig.as_a("read", None));
    let task = json!({"run": "true", "env": {"KEY": "s3cret"}});
    let job = json!({"env": {"KEY": "s3cret"}, "defaults": {"env": {"A": "s3cret"}}, "tasks": {"a": task}, "commit": task, "cleanup": task});
    let id = submitter.submit(task.clone());
    submitter.send("PUT", "/v1/schedules/t", json!({"every": "1d", "task": task}).to_string()).ok();
    submitter.send("PUT", "/v1/schedules/j", json!({"every": "1d", "job": job}).to_string()).ok();
    for path in [&format!("/v1/tasks/{id}"), "/v1/schedules/t", "/v1/schedules/j"] {
        assert!(submitter.get(path).text().contains("s3cret"), "{path}");
        let seen = reader.get(path).text();
        assert!(seen.contains("KEY") && !seen.contains("s3cret"), "{seen}");
    }
    for path in [
        "/v1/tasks",
        "/v1/schedules",
        &format!("/ui/tasks/{id}"),
        "/ui/schedules/show?name=t&tenant=default",
        "/ui/schedules/show?name=j&tenant=default",
    ] {
        let seen = reader.get(path);
        assert!(seen.status == 200 && !seen.text().contains("s3cret"), "{path}");
    }
}

#[test]
fn the_description_has_every_schema_that_it_refers_to() {
    fn check(value: &Value, document: &Value) {
        if let Some(target) = value.get("$ref").and_then(Value::as_str) {
            assert!(document.pointer(&target[1..]).is_some(), "{target}");
        }
        value.as_array().into_iter().flatten().for_each(|item| check(item, document));
        value.as_object().into_iter().flatten().for_each(|(_, field)| check(field, document));
    }
    let document = Rig::new().admin().get("/openapi.json").ok();
    check(&document, &document);
    let submit =
        &document["paths"]["/v1/tasks"]["post"]["requestBody"]["content"]["application/json"]["schema"];
    let fields = &document.pointer(&submit["$ref"].as_str().unwrap()[1..]).unwrap()["properties"];
    assert!(fields["lost_retries"].is_object());
}
