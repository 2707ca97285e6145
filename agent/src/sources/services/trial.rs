//! One Service, tried from more and more places until it is clear where the fault lies.

use std::time::Duration;

use futures::future::join_all;
use tokio::time::Instant;

use super::Orders;
use super::deaf_endpoints::DeafEndpoints;
use super::service::{Service, ask};
use crate::clock;
use crate::cluster::network::{self, DNS_NAMESPACE};
use crate::facts::network::origins::{self, Origin, Policies};
use crate::model::{Backends, NoVerdict, PodId, ServiceAnswer, ServiceProbe, Silence};
use crate::sources::engine::Context;

const USUAL_DOMAIN: &str = "cluster.local";
/// kube-proxy follows a change of endpoints within about this time.
const BEFORE_LAST_TRY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Trial {
    /// The pod from which it last worked. Others may be under a policy.
    favourite: Option<PodId>,
    has_answered: bool,
    trouble: Option<Trouble>,
    backends_missed_at: Option<Instant>,
    deaf: DeafEndpoints,
}

struct Trouble {
    answer: ServiceAnswer,
    began: Instant,
    looked_into: Instant,
    /// The rounds since then. Each tries from one place only, and the next from another.
    rounds: usize,
}

impl Trouble {
    /// In a fault of the whole cluster every agent has one, so the Service and the API server are asked less and less.
    fn needs_a_closer_look(&self, context: &Context) -> bool {
        self.looked_into.elapsed() >= (self.began.elapsed() / 2).min(*context.config().timing.heartbeat)
    }
}

impl Trial {
    pub async fn run(
        &mut self,
        context: &Context,
        orders: &Orders,
        service: &Service,
    ) -> Result<ServiceProbe, NoVerdict> {
        let mut origins: Vec<_> = orders.origins.iter().collect();
        crate::sort::by_key(&mut origins, |origin| Some(&origin.pod) != self.favourite.as_ref());
        origins.truncate(origins::TRIED);

        let began = Instant::now();
        let answer = if self.answers_at_once(context, service, &origins).await? {
            ServiceAnswer::Good
        } else if let Some(trouble) = self
            .trouble
            .as_ref()
            .filter(|known| !known.needs_a_closer_look(context))
        {
            trouble.answer.clone()
        } else {
            Box::pin(self.look_closer(context, orders, service, &origins)).await?
        };
        self.has_answered |= !matches!(answer, ServiceAnswer::None(_));
        let mut deaf = Vec::new();
        if answer == ServiceAnswer::Good {
            self.trouble = None;
            self.backends_missed_at = None;
            if service.is_api() {
                context.api.end_detour();
            } else {
                deaf = Box::pin(self.deaf.after_an_answer(context, service, began.elapsed())).await;
            }
        }
        Ok(ServiceProbe {
            address: service.address.ip(),
            answer,
            has_answered: self.has_answered,
            deaf,
        })
    }

    async fn answers_at_once(
        &mut self,
        context: &Context,
        service: &Service,
        origins: &[&Origin],
    ) -> Result<bool, NoVerdict> {
        let mut turn = 0;
        if let Some(trouble) = &mut self.trouble {
            // Each denied packet is a line in the policy's log, in a tenant's name.
            if trouble.answer.silence().is_some_and(|silence| silence.may_be_policy) {
                return Ok(false);
            }
            trouble.rounds += 1;
            turn = trouble.rounds % origins.len().max(1);
        }
        let origin = origins.get(turn).copied();
        let is_good = service.try_from(context, origin).await? == Some(Ok(ServiceAnswer::Good));
        if is_good {
            self.favourite = origin.map(|origin| origin.pod.clone());
        }
        Ok(is_good)
    }

    async fn look_closer(
        &mut self,
        context: &Context,
        orders: &Orders,
        service: &Service,
        origins: &[&Origin],
    ) -> Result<ServiceAnswer, NoVerdict> {
        let mut answer = self.try_everywhere(context, service, origins).await?;
        if let ServiceAnswer::None(silence) = &mut answer {
            if service.is_api()
                && !silence.answers_the_node
                && let Some(server) = &orders.kubelets_server
            {
                context.api.go_past_the_service(service.address.ip(), server);
            }
            if let Some(earlier) = self.trouble.as_ref().and_then(|known| known.answer.silence()) {
                silence.since = earlier.since;
            }
            let may_be_policy = may_be_policy(context, orders.policies, service, silence);
            (silence.may_be_policy, silence.backends) = tokio::join!(may_be_policy, self.backends(context, service));
            if self.trouble.is_none() {
                tokio::time::sleep(BEFORE_LAST_TRY).await;
            }
            // What was found behind the Service counts only if the Service still fails.
            let again = self.try_everywhere(context, service, origins).await?;
            if !matches!(again, ServiceAnswer::None(_)) {
                answer = again;
            }
        }
        // A server passes a foreign domain on, and fails if nobody beyond it answers.
        if let ServiceAnswer::Error { name, .. } = &answer {
            let usual = Service::dns(service.address.ip(), Some(USUAL_DOMAIN));
            if !name.ends_with(USUAL_DOMAIN) && usual.try_from(context, None).await? == Some(Ok(ServiceAnswer::Good)) {
                answer = ServiceAnswer::NoSuchName(name.clone());
            }
        }
        self.trouble = Some(Trouble {
            answer: answer.clone(),
            began: self.trouble.as_ref().map_or_else(Instant::now, |earlier| earlier.began),
            looked_into: Instant::now(),
            rounds: 0,
        });
        Ok(answer)
    }

    /// Gives the best that any pod has got, or the node if there is no pod.
    async fn try_everywhere(
        &mut self,
        context: &Context,
        service: &Service,
        origins: &[&Origin],
    ) -> Result<ServiceAnswer, NoVerdict> {
        let from_pods = join_all(origins.iter().map(|origin| service.try_from(context, Some(origin))));
        let (from_pods, from_node) = tokio::join!(from_pods, service.try_from(context, None));
        let mut pods = Vec::new();
        let mut first_error = None;
        let mut bad_answer = None;
        for (origin, tried) in origins.iter().zip(from_pods) {
            match tried? {
                Some(Ok(ServiceAnswer::Good)) => {
                    self.favourite = Some(origin.pod.clone());
                    return Ok(ServiceAnswer::Good);
                }
                Some(Ok(bad)) => bad_answer = Some(bad),
                Some(Err(error)) => {
                    pods.push(origin.pod.clone());
                    first_error.get_or_insert(error);
                }
                None => {}
            }
        }
        let from_node = from_node?;
        if let Some(bad) = bad_answer {
            // Cilium refuses a pod the names that its policy does not list.
            let is_only_for_pods = from_node == Some(Ok(ServiceAnswer::Good));
            return Ok(if is_only_for_pods { ServiceAnswer::Good } else { bad });
        }
        let (error, answers_the_node) = match (first_error, from_node) {
            (None, Some(Ok(answer))) => return Ok(answer),
            (Some(error), from_node) => (error, matches!(from_node, Some(Ok(_)))),
            (None, from_node) => (from_node.and_then(Result::err).unwrap_or_default(), false),
        };
        Ok(ServiceAnswer::None(Silence {
            since: context.is_watching().then(clock::now),
            error,
            pods,
            answers_the_node,
            may_be_policy: false,
            backends: Backends::NoneReady,
        }))
    }

    async fn backends(&mut self, context: &Context, service: &Service) -> Backends {
        let backends = service.backends(context).await;
        // After an outage of the API server, kube-proxy takes up to a minute to watch it again.
        let catching_up = *context.config().timing.settle * 3;
        match backends {
            Backends::Answer(_) if self.backends_missed_at.is_some_and(|at| at.elapsed() < catching_up) => {
                return Backends::JustBack;
            }
            Backends::NoneReady | Backends::OutOfReach(_) | Backends::NoApi(_) => {
                self.backends_missed_at = Some(Instant::now())
            }
            _ => {}
        }
        backends
    }
}

/// A policy on the pods stops only their tries. One on cluster DNS can stop the node's too.
async fn may_be_policy(context: &Context, policies: Policies, service: &Service, silence: &Silence) -> bool {
    let has_policy = async |namespace: &str| {
        let listed = ask(context, network::has_network_policy(&context.api, namespace)).await;
        listed.unwrap_or(policies != Policies::NotEnforced)
    };
    let is_dns = !service.is_api();
    let only_pods_fail = silence.answers_the_node;
    if policies == Policies::OwnKinds && (only_pods_fail || (is_dns && silence.pods.is_empty())) {
        return true;
    }
    let dns_has_policy = is_dns && has_policy(DNS_NAMESPACE).await;
    if !only_pods_fail && !dns_has_policy {
        return false;
    }
    let confined = join_all(silence.pods.iter().map(|pod| has_policy(&pod.namespace))).await;
    !confined.contains(&false) || (only_pods_fail && dns_has_policy)
}
