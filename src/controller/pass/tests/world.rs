//! The API server and Teleport of a [`Scene`]: steps succeed at once unless they are told to fail.

use std::sync::LazyLock;

use super::*;
use crate::{
    controller::{
        dry_run::pretend,
        pass::{MAX_ROUNDS, input, next_round},
    },
    credential::Jwks,
    plan::{Desired, rollout::settings_in_force},
};

/// What Cluster API's Secret `<cluster>-sa` holds, if the scene has one.
static SIGNING_KEY: LazyLock<Jwks> = LazyLock::new(|| {
    let pem = rcgen::KeyPair::generate().unwrap().public_key_pem();
    Jwks::from_pem(pem.as_bytes()).unwrap()
});

/// What the next round would do.
pub struct Outlook {
    pub steps: Vec<Step>,
    pub wake_at: Option<Time>,
    pub summary: Option<status::Summary>,
}

impl Scene {
    pub fn plan(&self) -> Outlook {
        self.plan_with(self.memory.clone())
    }

    pub fn plan_with(&self, mut memory: Memory) -> Outlook {
        let round = next_round(&self.settings, &self.seen, &mut memory, self.now);
        let planned = round.planned.as_ref();
        Outlook {
            wake_at: planned
                .and_then(|planned| planned.deadline.into_iter().chain(planned.retry_at).min()),
            summary: planned.and_then(|planned| Some(planned.verdict.as_ref()?.summary)),
            steps: round.steps,
        }
    }

    /// Takes steps until none is left, and returns them in order.
    pub fn settle(&mut self) -> Vec<Step> {
        let mut taken = Vec::new();
        self.learn(Feedback::PassBegan);
        for _ in 0..MAX_ROUNDS {
            self.observe();
            self.check_placeholders();
            let steps = next_round(&self.settings, &self.seen, &mut self.memory, self.now).steps;
            if steps.is_empty() {
                return taken;
            }
            for step in &steps {
                self.take(step);
            }
            taken.extend(steps);
        }
        panic!(
            "the plan does not settle: {:#?}",
            Vec::from_iter(taken.iter().map(Step::to_string))
        );
    }

    /// The placeholders' own lane must find the same ones as the whole plan, in every scene.
    fn check_placeholders(&self) {
        let in_force = settings_in_force(&self.settings, &self.seen, &self.memory.remembered);
        let input = input(
            &self.settings,
            &in_force,
            &self.seen,
            &self.memory,
            self.now,
        );
        let mut of_plan = crate::plan::plan(&input).desired;
        of_plan.retain(|desired| matches!(desired, Desired::Placeholder(..)));
        assert_eq!(crate::plan::placeholders(&input), of_plan);
    }

    /// Works out what the caches would derive from the objects.
    fn observe(&mut self) {
        self.minted += 2;
        let seen = &mut self.seen;
        seen.spare_tokens =
            [0, 1].map(|offset| Token::from_entropy((self.minted + offset).to_be_bytes()));
        let cluster = seen.subject.cluster().cloned();
        if let Some(cluster) = &cluster {
            self.memory.be_about(&cluster.revision.uid);
        }
        let own = seen.objects.get(&Role::Ledger);
        let ledgers = own
            .into_iter()
            .chain(self.memory.remembered.last_good.objects.get(&Role::Ledger));
        seen.names = naming::choose(
            &self.settings,
            &seen.key,
            cluster.as_deref(),
            ledgers.map(Arc::as_ref),
            |_, _| None,
        );
        seen.grants.ledgers = Vec::from_iter(own.cloned());
        seen.locked.clone_from(&self.locks);

        let earlier = seen
            .other_ledgers
            .iter()
            .filter_map(|stored| stored.ledger());
        let names = earlier.map(|ledger| ledger.names.teleport(&self.settings.layout, &seen.key));
        let agents = seen.teleport.agents.clone().unwrap_or_default();
        seen.agents_of_deleted = names.map(|name| (name, agents.clone())).collect();
    }

    fn take(&mut self, step: &Step) {
        let outcome = match step {
            _ if self.failing == Some(step.task()) => Err(Failure::Other(refusal())).into(),
            Step::Request(request) => {
                self.send(request);
                Outcome::default()
            }
            Step::Call(call) => self.call(call),
        };
        self.learn(Feedback::Finished(step, outcome, 0.0));
    }

    fn send(&mut self, request: &Request) {
        match request {
            Request::Confirm => {
                let answer = self
                    .seen
                    .subject
                    .cluster()
                    .map_or(Confirmation::Absent, |_| Confirmation::Exists);
                self.learn(Feedback::Confirmed(answer, None));
            }
            Request::ConfirmGrant(_, uid) => self.learn(Feedback::GrantConfirmed(uid.clone())),
            Request::Read(role, _) => self.learn(Feedback::ReadUncached(*role, None)),
            Request::ReadSigningKey => self.learn(Feedback::SigningKey(Versioned {
                version: self.seen.signing_key.clone().unwrap().unwrap(),
                value: Ok(SIGNING_KEY.clone()),
            })),
            write => self.write(&(self.admission)(write.clone())),
        }
    }

    pub fn write(&mut self, request: &Request) {
        let seen = &mut self.seen;
        if let Some((role, stored)) = pretend::object_after(request, self.now) {
            match seen
                .other_ledgers
                .iter_mut()
                .find(|earlier| earlier.at == stored.at)
            {
                Some(earlier) => *earlier = Arc::new(stored),
                None => {
                    seen.objects.insert(role, Arc::new(stored));
                }
            }
        }
        if let Some(deleted) = request.deletion() {
            let is_it = |stored: &Arc<crate::model::Stored>| {
                (stored.kind, &stored.at) == (deleted.kind, &deleted.at)
            };
            seen.objects.retain(|_, stored| !is_it(stored));
            seen.other_ledgers.retain(|stored| !is_it(stored));
        }
        if let (Some(changed), Subject::InScope(cluster) | Subject::OutOfScope(cluster)) =
            (pretend::cluster_after(request), &mut seen.subject)
        {
            *cluster = Arc::new(changed);
        }
        match request {
            Request::EditReferences(edit) => {
                seen.agent_releases.found = vec![pretend::release_after(edit).into()]
            }
            Request::SetGrantStatus(grant, status) => {
                self.grant(grant.role()).status.clone_from(status)
            }
            _ => {}
        }
    }

    fn call(&mut self, call: &Call) -> Outcome {
        let mut outcome = pretend::answer(&self.seen, call, self.now).unwrap_or_default();
        match call {
            Call::Tokens(calls) => {
                outcome.registrations = calls.iter().map(|call| self.answer(call)).collect()
            }
            Call::Issue(request) => outcome.issued = Some(self.issue(request)),
            Call::Revoke(due) => {
                self.locks.extend(outcome.locked.clone());
                self.registered
                    .retain(|(token, _)| !due.tokens.contains(token));
            }
            Call::Tbot(change) => {
                let releases = &mut self.seen.tbot_releases.found;
                for edit in TbotChange::edits(std::slice::from_ref(change), releases) {
                    *releases = vec![pretend::release_after(&edit).into()];
                }
            }
            Call::Probe(..) | Call::Evict(..) => {}
        }
        outcome
    }

    fn answer(&mut self, call: &TokenCall) -> (Token, Option<Registration>) {
        let token = match call {
            TokenCall::Create(token, registration) => {
                assert!(
                    self.ledger().holds(token),
                    "a token was created before it was in the ledger"
                );
                self.registered.retain(|(held, _)| held != token);
                self.registered.push((token.clone(), registration.clone()));
                token
            }
            TokenCall::LookUp(token) => token,
        };
        (token.clone(), self.registration(token.expose()).cloned())
    }

    fn issue(&mut self, request: &CertificateRequest) -> Issued {
        let identity = self.seen.teleport.identity.as_ref().unwrap();
        let ttl = self
            .kubeconfig_ttl
            .min(TimeDelta::from_std(request.ttl).unwrap());
        let instance = self
            .settings
            .can_lock(&request.level)
            .then(|| BotInstance(format!("instance-{}", self.joined.len()).into()));
        let not_after = match instance {
            Some(_) => self.now + ttl,
            None => identity.not_after().min(self.now + ttl),
        };
        let kubeconfig = fixtures::kubeconfig_valid(&request.cluster, self.now..not_after);
        self.joined.extend(
            instance
                .clone()
                .map(|instance| (instance, kubeconfig.clone())),
        );
        request.answered(kubeconfig, instance, self.now)
    }
}
