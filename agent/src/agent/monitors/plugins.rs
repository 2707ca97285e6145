//! Runs the rules of a plugin monitor, each at its own interval.

use std::rc::Rc;

use futures::future::join_all;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep_until};

use super::desk::SharedDesk;
use super::helpers;
use crate::model::monitor::{Plugin, Plugins, Task};
use crate::model::rules::{Answer, Health};
use crate::sources::Observer;
use crate::sources::custom::Liberty;
use crate::sources::custom::follower::Tally;
use crate::sources::engine::Trigger;
use crate::store::rules::Shelf;
use crate::sync::{blocking, lock};

pub struct PluginMonitor {
    pub observer: Rc<Observer>,
    pub desk: SharedDesk,
    pub liberty: Liberty,
    pub shelf: Shelf,
    pub name: String,
    pub trigger: Trigger,
}

impl PluginMonitor {
    pub async fn run(self, plugins: Plugins) {
        let place = (self.shelf.clone(), self.name.clone());
        if let Ok(Some(stored)) = blocking(place, |(shelf, name)| shelf.load(&name)).await {
            lock(&self.desk).tally.restore(stored);
        }
        lock(&self.desk).tally.has_spoken = !plugins.starts_silent;
        self.trigger.notify_one();
        let turns = Semaphore::new(plugins.at_once);
        let saving = Semaphore::new(1);
        let each = plugins.each.iter().enumerate();
        join_all(each.map(|(rule, plugin)| self.keep_asking(rule, plugin, &turns, &saving))).await;
    }

    async fn keep_asking(&self, rule: usize, plugin: &Plugin, turns: &Semaphore, saving: &Semaphore) {
        let Observer { root, node_name, .. } = self.observer.as_ref();
        let mut program = None;
        loop {
            let began = Instant::now();
            let turn = turns.acquire().await;
            let answer = match &plugin.task {
                Task::Count(counting) => helpers::count_lines(root, counting, plugin.timeout).await,
                Task::Health(check) => Box::pin(helpers::check_health(root, check, plugin.timeout)).await,
                Task::Program(command) => {
                    let name = format!("{}-{rule}", self.shelf.full_name(&self.name));
                    match program.get_or_insert_with(|| self.liberty.program(root, node_name, command, &name)) {
                        Ok(program) => program.run(plugin.timeout).await,
                        Err(refusal) => Answer::new(Health::NotRun, *refusal),
                    }
                }
            };
            drop(turn);
            self.record(rule, &answer, saving).await;
            if matches!(program, Some(Err(_))) {
                return;
            }
            sleep_until(began + plugin.every).await;
        }
    }

    async fn record(&self, rule: usize, answer: &Answer, saving: &Semaphore) {
        let _turn = saving.acquire().await;
        let stored = {
            let desk = &mut lock(&self.desk).tally;
            desk.answered(rule, answer);
            desk.has_news().then(|| desk.stored())
        };
        let Some(stored) = stored else { return };
        self.trigger.notify_one();
        let place = (self.shelf.clone(), self.name.clone());
        let _learned_again_after_a_restart = blocking(place, move |(shelf, name)| shelf.save(&name, &stored)).await;
    }
}
