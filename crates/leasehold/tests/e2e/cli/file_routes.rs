//! Files over plain HTTP, and what one tenant can learn of another's.

use leasehold_model::{Digest, Outcome, TaskState};
use leasehold_testkit::{Api, Reply};
use serde_json::{Value, json};

use super::User;
use crate::assert_history;

fn put(api: &Api, path: &str, headers: &[(&str, &str)], bytes: &[u8]) -> Reply {
    api.send("PUT", path, headers, Some(("application/octet-stream", bytes.into()))).unwrap()
}

/// The two blobs of a tree with one file: its listing, and the content.
fn tree_of(path: &str, content: &[u8]) -> [Vec<u8>; 2] {
    let entry = json!({"path": path, "size": content.len(), "blobs": [Digest::of(content)]});
    [json!({"entries": [entry]}).to_string().into_bytes(), content.into()]
}

#[test]
fn a_client_and_a_worker_need_only_http() {
    let (_user, server) = User::with_files(&[]);
    let (api, [listing, content]) = (server.api(), tree_of("in", b"hello"));
    let (tree, blob) = (Digest::of(&listing), Digest::of(&content));
    let task = json!({"kind": "k", "files": [{"tree": tree}], "keep": "page.html"});
    let missing = || api.post::<Value>("/v1/blobs/missing", &json!({"trees": [tree]}))["missing"].clone();
    assert_eq!(missing(), json!([tree]));
    assert_eq!(put(&api, &format!("/v1/blobs/{tree}"), &[], &listing).status, 200);
    assert_eq!(
        (missing(), api.request("POST", "/v1/tasks", &[], Some(&task)).unwrap().status),
        (json!([blob]), 409)
    );
    assert_eq!(put(&api, &format!("/v1/blobs/{blob}"), &[], b"wrong").status, 400);
    for (offset, piece, received) in [(0, "he", 2), (4, "o", 2), (2, "llo", 5)] {
        let reply = put(&api, &format!("/v1/blobs/{blob}?offset={offset}&size=5"), &[], piece.as_bytes());
        assert_eq!(reply.parse::<Value>()["received"], received);
    }
    let id = api.submit(task);

    let take = |files| {
        api.post::<Value>("/v1/leases", &json!({"worker": "w", "kinds": ["k"], "files": files}))["leases"][0]
            .clone()
    };
    assert_eq!(take(false), Value::Null);
    let early = api
        .request("POST", "/v1/leases/complete", &[], Some(&json!({"token": take(true)["token"]})))
        .unwrap();
    assert!(
        early.status == 409 && early.text().contains("only after POST /v1/leases/keep"),
        "{}",
        early.text()
    );
    let lease = take(true);
    assert_eq!(lease["files"], json!({"trees": [tree], "inherited": [], "keep": ["page.html"]}));
    let header = [("leasehold-lease", lease["token"].as_str().unwrap())];
    assert_eq!(
        api.request("GET", &format!("/v1/leases/blobs/{blob}?offset=1&length=3"), &header, None)
            .unwrap()
            .text(),
        "ell"
    );
    let kept = tree_of("page.html", b"<script>alert(1)</script>");
    for bytes in &kept {
        assert_eq!(put(&api, &format!("/v1/leases/blobs/{}", Digest::of(bytes)), &header, bytes).status, 200);
    }
    api.post::<Value>("/v1/leases/keep", &json!({"token": lease["token"], "tree": Digest::of(&kept[0])}));
    api.post::<Value>("/v1/leases/complete", &json!({"token": lease["token"]}));
    assert_history(&api.task(id), TaskState::Succeeded, &[Outcome::Lost, Outcome::Succeeded]);

    assert_eq!(api.list::<Value>(&format!("/v1/tasks/{id}/files"))[0]["path"], "page.html");
    let file = api.request("GET", &format!("/v1/tasks/{id}/file?path=page.html"), &[], None).unwrap();
    assert_eq!(
        (&file.body, file.headers["content-type"].to_str().unwrap()),
        (&kept[1], "application/octet-stream")
    );
    assert!(file.headers["content-disposition"].to_str().unwrap().starts_with("attachment"));
    assert!(file.headers["content-security-policy"].to_str().unwrap().starts_with("sandbox"));
}

#[test]
fn a_tree_that_leaves_its_folder_is_refused() {
    let (_user, server) = User::with_files(&[]);
    let link = json!({"entries": [{"path": "a", "link": "../b"}]}).to_string().into_bytes();
    for [listing, content] in
        [tree_of("../up", b"x"), tree_of("/root", b"x"), [link, b"x".into()], [b"[".into(), b"x".into()]]
    {
        [&listing, &content]
            .into_iter()
            .for_each(|it| drop(put(&server.api(), &format!("/v1/blobs/{}", Digest::of(it)), &[], it)));
        let task = json!({"run": "true", "files": [{"tree": Digest::of(&listing)}]});
        assert_eq!(server.api().request("POST", "/v1/tasks", &[], Some(&task)).unwrap().status, 400);
    }
}

#[test]
fn a_tenant_cannot_read_probe_or_poison_the_blobs_or_the_cache_of_another() {
    const ADMIN: &str = "admin-s3cret";
    let (user, server) = User::with_files(&["--admin-token", ADMIN]);
    let token = |name: &str, role: &str, tenant: &str| {
        let arguments = ["token", "create", name, "--role", role, "--tenant", tenant, "--token", ADMIN];
        user.run(&arguments).exits(0).stdout.trim().to_owned()
    };
    let (red, blue) = (token("red", "submit", "red"), token("blue", "submit", "blue"));
    let _worker = user.cluster.spawn_worker(&server.url(), "shared", &["--token", ADMIN]);
    user.write("data", "secret");
    let run = |token: &str| {
        user.run(&[
            "run", "--json", "--token", token, "--cache", "--files", "data", "--keep", "data", "--", "true",
        ])
        .exits(0)
        .json()
    };
    let task = run(&red);
    let (id, tree, blob) = (task["id"].as_str().unwrap(), &task["kept"]["tree"], Digest::of(b"secret"));

    let api = server.api().with_token(&blue);
    let status = |api: &Api, path: String, headers: &[(&str, &str)]| {
        api.request("GET", &path, headers, None).unwrap().status
    };
    assert_eq!(status(&server.api().with_token(&red), format!("/v1/blobs/{blob}"), &[]), 200);
    for (path, expected) in [
        (format!("/v1/blobs/{blob}"), 404),
        (format!("/v1/blobs/{blob}?tenant=red"), 403),
        (format!("/v1/tasks/{id}/files"), 404),
        (format!("/v1/tasks/{id}/file?path=data"), 404),
    ] {
        assert_eq!(status(&api, path.clone(), &[]), expected, "{path}");
    }
    assert_eq!(put(&api, &format!("/v1/blobs/{blob}?tenant=red"), &[], b"secret").status, 403);
    assert_eq!(api.post::<Value>("/v1/blobs/missing", &json!({"trees": [tree]}))["missing"], json!([tree]));
    assert_eq!(
        api.request("POST", "/v1/tasks", &[], Some(&json!({"run": "true", "files": [{"tree": tree}]})))
            .unwrap()
            .status,
        409
    );

    api.submit(json!({"kind": "spy"}));
    let worker = server.api().with_token(&token("spy", "worker", "blue"));
    let leases: Value = worker.post("/v1/leases", &json!({"worker": "spy", "kinds": ["spy"]}));
    let header = [("leasehold-lease", leases["leases"][0]["token"].as_str().unwrap())];
    assert_eq!(status(&worker, format!("/v1/leases/blobs/{blob}"), &header), 404);
    assert_eq!((run(&blue)["cached"].is_null(), &run(&red)["cached"]), (true, &json!(true)));
}
