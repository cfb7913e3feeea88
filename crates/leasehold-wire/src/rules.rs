//! The rules that a worker's offer must keep.

use leasehold_model::check;
use leasehold_model::limits::{MAP_ENTRIES, OFFER_ENTRIES, SLOTS};
use leasehold_model::mistake::{Mistake, Within};

use crate::Offer;

pub(crate) fn offer(offer: &Offer) -> check::Checked {
    check::name(&offer.name).within("name")?;
    if offer.slots > SLOTS {
        let cause = format!("{} is past the limit of {SLOTS}", offer.slots);
        return Err(Mistake::too_large(cause).within("slots"));
    }
    check::names(&offer.queues, OFFER_ENTRIES).within("queues")?;
    check::names(&offer.kinds, OFFER_ENTRIES).within("kinds")?;
    check::labels(&offer.labels, OFFER_ENTRIES).within("labels")?;
    check::keys(&offer.resources, OFFER_ENTRIES).within("resources")?;
    offer.version.as_deref().map_or(Ok(()), check::name).within("version")?;
    check::secrets(&offer.secrets, OFFER_ENTRIES).within("secrets")?;
    offer.secrets_tenant.as_deref().map_or(Ok(()), check::name).within("secrets_tenant")?;
    check::keys(&offer.devices, MAP_ENTRIES).within("devices")?;
    for (device, units) in &offer.devices {
        check::distinct_names(units, OFFER_ENTRIES).within(device.as_str()).within("devices")?;
    }
    Ok(())
}
