//! Looks over a shard's replicas a few times a second, and tells the controller what they have to say.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::broker::shard::Shard;
use crate::cluster::Report;
use crate::platform::{Platform, Priority, timeout};

const INTERVAL: Duration = Duration::from_millis(250);
/// News that comes sooner waits this long, so that one report covers many partitions.
const GATHER_DELAY: Duration = Duration::from_millis(10);
/// A round that starts this much later than the one before it means that the shard stood still.
const STANDSTILL: Duration = Duration::from_secs(1);

pub async fn keep_reporting<P: Platform>(shard: Rc<Shard<P>>) {
    let (node, is_sending) = (shard.node.clone(), Rc::new(Cell::new(false)));
    let mut last_round = P::now();
    let mut has_news = shard.replication.news.next();
    loop {
        // A lone broker's replicas have nothing to say.
        let is_alone = shard.view().image.brokers.len() < 2;
        if timeout::<P, _>(if is_alone { Duration::MAX } else { INTERVAL }, has_news).await.is_some() {
            P::sleep(GATHER_DELAY).await;
        }
        has_news = shard.replication.news.next();
        let (stood_still, cut_off) = (P::now() - last_round > STANDSTILL, node.cut_off.load(Relaxed));
        last_round = P::now();
        let mut news = Vec::new();
        for partitions in shard.partitions().chunks(256) {
            let view = shard.view();
            let may_join = |node, epoch| view.is_active(node, epoch);
            for partition in partitions {
                let isr =
                    partition.review(node.config.cluster.replica_lag_max, stood_still, cut_off, may_join);
                news.extend(isr.or_else(|| partition.confess()).map(|news| (partition.id(), news)));
            }
            P::share_core().await;
        }
        if let Some(epoch) = shard.view().broker_epoch
            && !news.is_empty()
            && !is_sending.replace(true)
        {
            // In a task of its own, because the rounds must go on while no controller answers.
            let (node, is_sending) = (node.clone(), is_sending.clone());
            P::spawn(Priority::Foreground, async move {
                node.controller.decide(Report { node: node.me.node, epoch, news }).await;
                is_sending.set(false);
            });
        }
    }
}
