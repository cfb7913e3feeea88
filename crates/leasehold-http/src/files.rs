//! The routes by which blobs travel, for clients and under a lease, and those of a task's kept files.

use axum::Json;
use axum::body::Body;
use axum::response::IntoResponse;
use bytes::Bytes;
use http::HeaderMap;
use http::header::{
    CONTENT_DISPOSITION, CONTENT_LENGTH, CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS,
};
use leasehold_api::{Owner, Upload};
use leasehold_model::limits::BLOB_BYTES;
use leasehold_model::tree::Entry;
use leasehold_model::{Digest, Kept, Page, Refusal, TaskId};
use leasehold_wire::{LEASE_HEADER, Missing, Received, SIZE_HEADER};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;

use crate::extract::{Call, Named, Params, Segment, invalid};
use crate::leases::token;
use crate::reply::{Answer, Refused};

pub(crate) const BYTES: &str = "application/octet-stream";

/// A task's files may be pages and scripts of anyone's, so a browser must only ever save them.
const NEVER_A_PAGE: [(http::HeaderName, &str); 3] = [
    (CONTENT_TYPE, BYTES),
    (X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (CONTENT_SECURITY_POLICY, "sandbox; default-src 'none'"),
];

impl Segment for Digest {
    fn read(text: String) -> Result<Self, Refusal> {
        text.parse().map_err(invalid)
    }
}

fn lease_in(headers: &HeaderMap) -> Result<Owner, Refusal> {
    let text = headers.get(LEASE_HEADER).and_then(|value| value.to_str().ok());
    token(text.ok_or_else(|| invalid("give the lease's token in the header Leasehold-Lease"))?)
        .map(Owner::Lease)
}

/// Trees that are to be whole.
#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct Trees {
    trees: Vec<Digest>,
}

async fn missing(call: Call, owner: Owner, body: Bytes) -> Answer<Missing> {
    let Trees { trees } = call.read(body).await?;
    Ok(Json(Missing { missing: call.api.missing_blobs(&call.principal, owner, trees).await? }))
}

pub(crate) async fn missing_for_client(call: Call, params: Params, body: Bytes) -> Answer<Missing> {
    missing(call, Owner::Tenant(params.only_tenant()?), body).await
}

pub(crate) async fn missing_for_worker(call: Call, headers: HeaderMap, body: Bytes) -> Answer<Missing> {
    missing(call, lease_in(&headers)?, body).await
}

async fn write(call: Call, owner: Owner, digest: Digest, params: Params, bytes: Bytes) -> Answer<Received> {
    let (offset, size) = (params.get("offset")?.unwrap_or(0), params.get("size")?.unwrap_or(bytes.len()));
    let received =
        call.api.write_blob(&call.principal, owner, Upload { digest, offset, size, bytes }).await?;
    Ok(Json(Received { received }))
}

pub(crate) async fn write_for_client(
    call: Call,
    Named(digest): Named<Digest>,
    params: Params,
    body: Bytes,
) -> Answer<Received> {
    let params = params.only(&["tenant", "offset", "size"])?;
    write(call, Owner::Tenant(params.name("tenant")?), digest, params, body).await
}

pub(crate) async fn write_for_worker(
    call: Call,
    Named(digest): Named<Digest>,
    params: Params,
    headers: HeaderMap,
    body: Bytes,
) -> Answer<Received> {
    write(call, lease_in(&headers)?, digest, params.only(&["offset", "size"])?, body).await
}

async fn read(
    call: Call,
    owner: Owner,
    digest: Digest,
    params: Params,
) -> Result<impl IntoResponse, Refused> {
    let range = match (params.get::<u32>("offset")?, params.get::<u32>("length")?) {
        (None, None) => None,
        (_, Some(0)) => return Err(invalid("length: it is at least 1").into()),
        (offset, length) => {
            let start = u64::from(offset.unwrap_or(0));
            Some(start..start + length.map_or(BLOB_BYTES as u64, u64::from))
        }
    };
    let (bytes, size) = call.api.read_blob(&call.principal, owner, digest, range).await?;
    Ok((NEVER_A_PAGE, [(CONTENT_DISPOSITION, "attachment")], [(SIZE_HEADER, size.to_string())], bytes))
}

pub(crate) async fn read_for_client(
    call: Call,
    Named(digest): Named<Digest>,
    params: Params,
) -> Result<impl IntoResponse, Refused> {
    let params = params.only(&["tenant", "offset", "length"])?;
    read(call, Owner::Tenant(params.name("tenant")?), digest, params).await
}

pub(crate) async fn read_for_worker(
    call: Call,
    Named(digest): Named<Digest>,
    params: Params,
    headers: HeaderMap,
) -> Result<impl IntoResponse, Refused> {
    read(call, lease_in(&headers)?, digest, params.only(&["offset", "length"])?).await
}

/// What an attempt has kept. Its blobs are sent before this, and its report after.
#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct Keep {
    token: String,
    tree: Digest,
}

pub(crate) async fn keep(call: Call, body: Bytes) -> Answer<Kept> {
    let keep: Keep = call.read(body).await?;
    Ok(Json(call.api.keep_files(&call.principal, token(&keep.token)?, keep.tree).await?))
}

pub(crate) async fn list(
    Call { api, principal }: Call,
    Named(id): Named<TaskId>,
    params: Params,
) -> Answer<Page<Entry>> {
    Ok(Json(api.list_files(&principal, id, params.only(&["limit", "cursor"])?.paging()?).await?))
}

pub(crate) async fn download(
    Call { api, principal }: Call,
    Named(id): Named<TaskId>,
    params: Params,
) -> Result<impl IntoResponse, Refused> {
    let path: Option<String> = params.only(&["path"])?.get("path")?;
    let (entry, content) =
        api.read_file(&principal, id, &path.ok_or_else(|| invalid("path: name the file"))?).await?;
    let name = entry.path.rsplit('/').next().unwrap_or_default().replace(char::is_control, "_");
    let disposition =
        format!("attachment; filename*=UTF-8''{}", utf8_percent_encode(&name, NON_ALPHANUMERIC));
    let headers = [(CONTENT_DISPOSITION, disposition), (CONTENT_LENGTH, entry.size.to_string())];
    Ok((NEVER_A_PAGE, headers, Body::from_stream(content)))
}
