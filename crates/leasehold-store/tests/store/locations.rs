//! What users write after `--store`.

use leasehold_store::{StoreError, describe, open};

#[test]
fn a_description_keeps_all_but_the_password() {
    for (location, described) in [
        ("./.leasehold", "./.leasehold"),
        ("postgres://ann:hunter2@db:5433/jobs?sslmode=require", "postgres://ann@db:5433/jobs"),
        ("postgresql://[::1]/jobs?password=hunter2", "postgresql://[::1]/jobs"),
        ("postgres://ann:hun@ter/2@a:1,b/jobs", "postgres://ann@a:1,b/jobs"),
    ] {
        assert_eq!(describe(location), described);
    }
}

#[tokio::test]
async fn a_bad_location_is_refused_without_its_password() {
    for (location, cause) in [
        ("postgres://ann:hunter2?x@127.0.0.1/jobs", "the port is not a number"),
        ("postgres://ann:hunter2/jobs", "the port is not a number"),
        ("postgres://ann:hunter2%ff@127.0.0.1", "% escape"),
        ("postgres://127.0.0.1?password=a&hunter2=@b", "parameter number 2"),
        ("postgres://ann:hunter2@127.0.0.1?sslmode=strict", "verify-full"),
        ("postgres://ann:hunter2@127.0.0.1?connect_timeout=soon", "connect_timeout"),
        ("postgres://ann:hunter2@127.0.0.1?sslmode=verify-full&sslrootcert=missing.pem", "missing.pem"),
        ("mysql://ann:hunter2@127.0.0.1/jobs", "neither a folder nor a URL"),
        ("postgres:/ann:hunter2@127.0.0.1/jobs", "neither a folder nor a URL"),
        ("user=ann password=hunter2", "neither a folder nor a URL"),
        ("", "neither a folder nor a URL"),
    ] {
        let Err(StoreError::Unusable(message)) = open(location).await else { panic!("{location} was taken") };
        assert!(message.contains(cause) && !message.contains("hunter2"), "{message}");
    }
}
