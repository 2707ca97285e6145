//! The work of node-problem-detector's `log-counter` and `health-checker`. Nothing here restarts anything.

use std::time::{Duration, Instant};

use jiff::tz::TimeZone;
use tokio::time::timeout;

use crate::facts::rules::Matcher;
use crate::host::{Root, follow, health, systemd};
use crate::model::monitor::{Counting, HealthCheck};
use crate::model::rules::{Answer, Health, LineRules};
use crate::model::{NoVerdict, age, unknown};
use crate::sync::blocking;
use crate::{clock, text};

fn or_not_run(answer: Result<Answer, NoVerdict>) -> Answer {
    answer.unwrap_or_else(|why| Answer::new(Health::NotRun, why.reason()))
}

pub async fn count_lines(root: &Root, counting: &Counting, limit: Duration) -> Answer {
    let threshold = counting.threshold;
    let judge = |count| {
        let health = if count >= threshold {
            Health::Faulty
        } else {
            Health::Well
        };
        Answer::new(
            health,
            format!("Found {count} matching logs, which meets the threshold of {threshold}"),
        )
    };
    or_not_run(count(root, counting.lines.clone(), limit).await.map(judge))
}

async fn count(root: &Root, rules: LineRules, limit: Duration) -> Result<u64, NoVerdict> {
    let read = move |root: Root| {
        let began = Instant::now();
        let since = rules.start(follow::booted_at(&root), clock::now());
        let mut matcher = Matcher::new(&rules, TimeZone::UTC, since).map_err(NoVerdict::Unknown)?;
        let mut reader = follow::open(&root, &rules, None, since)?;
        let mut counts = [0_u64; 2];
        let mut each = |at, line: &str| matcher.feed(at, line, &mut |found| counts[found.rule] += 1);
        while !reader.read(&mut each)?.is_last {
            if began.elapsed() > limit {
                return unknown(format!(
                    "{} could not be read within {}",
                    rules.log,
                    text::duration(limit)
                ));
            }
        }
        Ok(counts[0].saturating_sub(counts[1]))
    };
    blocking(root.clone(), read).await.map_err(anyhow::Error::from)?
}

pub async fn check_health(root: &Root, check: &HealthCheck, limit: Duration) -> Answer {
    let patience = check.timeout.min(limit);
    let fault = match timeout(patience, health::ask(root, &check.component)).await {
        Ok(Ok(())) => too_many_lines(root, check, limit).await,
        Ok(Err(error)) => Ok(Some(text::error_chain(error.as_ref()))),
        Err(_) => Ok(Some(format!("no answer within {}", text::duration(patience)))),
    };
    let name = format!("{}:{}", check.component.name(), check.service);
    or_not_run(fault.map(|fault| match fault {
        Some(fault) => Answer::new(Health::Faulty, format!("{name} was found unhealthy; {fault}")),
        None => Answer::new(Health::Well, ""),
    }))
}

async fn too_many_lines(root: &Root, check: &HealthCheck, limit: Duration) -> Result<Option<String>, NoVerdict> {
    for counting in &check.log_limits {
        let unit = format!("{}.service", check.service.trim_end_matches(".service"));
        let unit = crate::sources::engine::within(limit, "systemd", systemd::read(root, &unit)).await?;
        let uptime = age(clock::now(), unit.state_since);
        let mut rules = counting.lines.clone();
        if rules.lookback.is_zero() || rules.lookback > uptime {
            rules.lookback = uptime;
        }
        let found = count(root, rules, limit).await?;
        if found >= counting.threshold {
            return Ok(Some(format!("matching lines in its log: {found}")));
        }
    }
    Ok(None)
}
