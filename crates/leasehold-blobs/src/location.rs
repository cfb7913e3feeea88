//! Reading `--blobs`.

use std::fs::{DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::sync::Arc;
use std::time::Duration;

use object_store::RetryConfig;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use tokio::sync::Semaphore;

use crate::{Blobs, LOOKS_INTO_FOLDER};

/// Makes a folder that no other user can enter, unless it is there. What is made inside has the usual modes.
pub(crate) fn make_private(folder: &std::path::Path) -> io::Result<()> {
    if !folder.is_dir() {
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        // A parent may allow writing and not reading.
        if let Ok(parent) = File::open(folder.join("..")) {
            parent.sync_all()?;
        }
    }
    Ok(())
}

impl Blobs {
    /// Opens a folder, which it makes if need be, or `s3://BUCKET/PREFIX` with the `AWS_` variables of this process.
    /// It sends no request.
    pub fn open(location: &str) -> Result<Self, String> {
        match location.split_once("://") {
            Some(("s3", bucket)) => Self::in_bucket(AmazonS3Builder::from_env(), bucket),
            Some((scheme, _)) => {
                Err(format!("--blobs is a folder or s3://BUCKET/PREFIX, and not {scheme}://"))
            }
            None => {
                make_private(location.as_ref())
                    .map_err(|error| format!("cannot make the folder {location} for --blobs: {error}"))?;
                Self::in_folder(location.as_ref())
            }
        }
    }

    /// Opens a folder, which is made with the first blob.
    pub fn in_folder(folder: &std::path::Path) -> Result<Self, String> {
        let unusable = |cause: &dyn std::fmt::Display| {
            format!("cannot keep blobs in {}: {cause}; name another folder with --blobs", folder.display())
        };
        let absolute = std::path::absolute(folder).map_err(|error| unusable(&error))?;
        // An object's path can have no `..`.
        let real = absolute
            .ancestors()
            .find_map(|start| Some(start.canonicalize().ok()?.join(absolute.strip_prefix(start).ok()?)));
        let real = real.unwrap_or(absolute);
        Ok(Self {
            objects: Arc::new(LocalFileSystem::new().with_fsync(true)),
            prefix: Path::from_absolute_path(&real).map_err(|error| unusable(&error))?,
            folder: Some(real),
            looks: Arc::new(Semaphore::new(LOOKS_INTO_FOLDER)),
            bulk: Arc::default(),
        })
    }

    fn in_bucket(settings: AmazonS3Builder, location: &str) -> Result<Self, String> {
        let (bucket, prefix) = location.split_once('/').unwrap_or((location, ""));
        if bucket.is_empty() || bucket.contains(['@', ':']) {
            return Err("write --blobs as s3://BUCKET/PREFIX, and give the key in AWS_ACCESS_KEY_ID and \
                        AWS_SECRET_ACCESS_KEY, and any other server in AWS_ENDPOINT_URL"
                .into());
        }
        // It fails only if there is one already.
        #[allow(deprecated, reason = "ring builds with a C compiler alone")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let endpoints = [AmazonS3ConfigKey::S3Endpoint, AmazonS3ConfigKey::Endpoint];
        let endpoint = endpoints.iter().find_map(|key| settings.get_config_value(key));
        // Whoever has asked repeats the request, and hears meanwhile why it fails.
        let retries =
            RetryConfig { max_retries: 3, retry_timeout: Duration::from_secs(10), ..RetryConfig::default() };
        let objects = (settings.with_bucket_name(bucket).with_retry(retries))
            .with_allow_http(endpoint.is_some_and(|url| url.starts_with("http://")))
            .build();
        let unusable =
            |cause: &dyn std::fmt::Display| format!("cannot use s3://{location} for --blobs: {cause}");
        Ok(Self {
            objects: Arc::new(objects.map_err(|error| unusable(&error))?),
            prefix: Path::parse(prefix).map_err(|error| unusable(&error))?,
            folder: None,
            looks: Arc::new(Semaphore::new(Semaphore::MAX_PERMITS)),
            bulk: Arc::default(),
        })
    }
}
