//! Makes `openapi.json` from the table of routes. The file is committed, so that a build need not compile any of this.
//!
//! After a change to a route or its types, `REWRITE=1 cargo test -p leasehold-http` makes it again.

use leasehold_api::Rule;
use leasehold_api::policy::Repeat;
use schemars::generate::SchemaSettings;
use schemars::{Schema, SchemaGenerator};
use serde_json::{Map, Value, json};

use crate::reply::ErrorReply;
use crate::route::{Content, Route};

/// A type can be accepted in more forms than it is returned in, so each has a schema for either use.
const REQUEST_SUFFIX: &str = "Input";
const REQUEST_SCHEMAS: &str = "/components/requests";
const SCHEMAS: &str = "/components/schemas";

struct Generators {
    requests: SchemaGenerator,
    replies: SchemaGenerator,
}

#[test]
fn the_committed_document_is_current() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/openapi.json");
    let current = format!("{:#}\n", document(&crate::routes()));
    if std::env::var_os("REWRITE").is_some() {
        std::fs::write(path, &current).unwrap();
    }
    let is_current = std::fs::read_to_string(path).unwrap() == current;
    assert!(is_current, "openapi.json is out of date: run this test with REWRITE=1");
}

/// The schema of a field that holds a duration.
pub(crate) fn duration(_: &mut SchemaGenerator) -> Schema {
    schemars::json_schema!({"type": ["string", "number", "null"], "examples": ["30s"]})
}

fn document(routes: &[Route]) -> Value {
    let settings =
        |path: &'static str| SchemaSettings::draft2020_12().with(|it| it.definitions_path = path.into());
    let mut generators = Generators {
        requests: settings(REQUEST_SCHEMAS).for_deserialize().into_generator(),
        replies: settings(SCHEMAS).for_serialize().into_generator(),
    };
    let mut paths = json!({});
    for route in routes {
        paths[route.path][route.method.as_str().to_lowercase()] = operation(route, &mut generators);
    }
    let mut schemas = generators.replies.take_definitions(true);
    let requests = generators.requests.take_definitions(true);
    schemas.extend(requests.into_iter().map(|(name, schema)| (name + REQUEST_SUFFIX, schema)));
    schemas.sort_keys();
    let mut document = json!({
        "openapi": "3.1.0",
        "info": {
            "title": "Leasehold",
            "version": env!("CARGO_PKG_VERSION"),
            "description": "Clients must expect new fields, codes and reasons.",
        },
        "paths": paths,
        "components": {"schemas": schemas, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
    });
    point_at_request_schemas(&mut document);
    document
}

fn operation(route: &Route, generators: &mut Generators) -> Value {
    let Route { method, path, policy, doc, .. } = route;
    let parameter = |place: &str, name: &str, description: &str| json!({"name": name, "in": place, "required": place == "path", "description": description, "schema": {"type": "string"}});
    let variables = path.split('/').filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}'));
    let mut parameters: Vec<Value> =
        variables.map(|name| parameter("path", name, &format!("Its {name}."))).collect();
    parameters.extend(doc.query.iter().map(|(name, description)| parameter("query", name, description)));
    if path.starts_with("/v1/leases/blobs/") {
        let mut lease = parameter("header", "Leasehold-Lease", "The token of the lease.");
        lease["required"] = true.into();
        parameters.push(lease);
    }
    if policy.repeat == Repeat::WithKey {
        let description =
            "A repeat with this key creates nothing and gets the same ids. With another body it gets 409.";
        parameters.push(parameter("header", "Idempotency-Key", description));
        if !path.ends_with("/messages") && !path.ends_with("/backfill") {
            parameters.push(parameter(
                "header",
                "traceparent",
                "The W3C trace context that the new work joins.",
            ));
        }
    }

    let words: Vec<&str> =
        path.split(['/', '.', '{', '}']).filter(|word| !matches!(*word, "" | "v1")).collect();
    let refusal = content(super::route::json::<ErrorReply>(), &mut generators.replies);
    let mut operation = json!({
        "operationId": format!("{}_{}", method.as_str().to_lowercase(), words.join("_")),
        "tags": [if path.starts_with("/v1/") { words[0] } else { "server" }],
        "summary": doc.summary,
        "description": who_may(policy.rule),
        "security": if policy.rule == Rule::Anyone { json!([]) } else { json!([{"token": []}]) },
        "parameters": parameters,
        "responses": {
            "200": {"description": "Done.", "content": content(doc.gives, &mut generators.replies)},
            "default": {"description": "Refused.", "content": refusal},
        },
    });
    if !matches!(doc.takes, Content::Nothing) {
        let content = content(doc.takes, &mut generators.requests);
        // An optional body has `null` among its forms.
        let required = content["application/json"]["schema"].get("anyOf").is_none();
        operation["requestBody"] = json!({"required": required, "content": content});
    }
    operation
}

fn who_may(rule: Rule) -> String {
    if rule == Rule::Anyone {
        return "Needs no token.".into();
    }
    let roles: Vec<String> = rule.roles().iter().map(|role| format!("`{role}`")).collect();
    format!("Roles: {}{}.", roles.join(", "), if rule.admits_tenants() { "" } else { ", without a tenant" })
}

fn content(content: Content, generator: &mut SchemaGenerator) -> Value {
    match content {
        Content::Nothing => Map::new().into(),
        Content::Json(schema) => json!({"application/json": {"schema": schema(generator)}}),
        Content::Media(media) | Content::Stream(media) => json!({media: {}}),
    }
}

fn point_at_request_schemas(value: &mut Value) {
    match value {
        Value::String(text) => {
            if let Some(name) = text.strip_prefix('#').and_then(|path| path.strip_prefix(REQUEST_SCHEMAS)) {
                *text = format!("#{SCHEMAS}{name}{REQUEST_SUFFIX}");
            }
        }
        Value::Array(items) => items.iter_mut().for_each(point_at_request_schemas),
        Value::Object(fields) => fields.values_mut().for_each(point_at_request_schemas),
        _ => {}
    }
}
