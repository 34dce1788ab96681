// Written by docs/generate.py. Change the code, and run that.
import { trans } from './translation';

/** The MIG instance of a claim. */
export interface IClaimInstance {
  /** The profile's name, such as 1g.5gb. */
  profile: string;
  /** The number of the first memory slice that it takes. */
  start: number;
  /** How many memory slices it takes. */
  width: number;
  /** Its memory, in bytes. */
  memory: number;
  /** Its UUID, once it has been made. */
  uuid: string | null;
  /** True if a job has borrowed the instance. */
  lent: boolean;
}

/** The facts about a GPU that do not change. */
export interface IDevice {
  /** The GPU's number, as in nvidia-smi. */
  index: number;
  /** The GPU's UUID. */
  uuid: string;
  /** The GPU's model. */
  name: string;
  /** The GPU's total memory, in bytes. */
  memory_total: number;
  /** The bytes that can be shared out. A share is a fraction of this. */
  memory_usable: number;
  /** The name of the GPU's pool. */
  pool: string;
  /** How many times over its memory may be guaranteed. */
  overcommit: number;
}

/** A batch job. The id of one that Slurm or Kubernetes runs begins with `job-`. */
export interface IJob {
  /** The environment variables of its claim. Only `gpufrac run` gets them. */
  environment?: Record<string, string>;
  /** The job's id. */
  id: string;
  /** The user who submitted the job. */
  user: string;
  /** The job's state. */
  state: 'queued' | 'running' | 'paused' | 'done' | 'failed' | 'cancelled';
  /** Its exit code, if it has ended with one. */
  exit_code: number | null;
  /** The amount of a GPU that it asked for, as that was typed. */
  share: string;
  /** The MIG profile that it gets. */
  mig_profile: string | null;
  /** The command and its arguments. */
  command: string[];
  /** Its name, or else its command. */
  name: string;
  /** When it was submitted. */
  submitted: number;
  /** How many times it has been stopped and queued again. */
  restarts: number;
  /** True if it failed because the machine was shut down. */
  interrupted: boolean;
  /** The GPU model that it asked for. */
  model: string | null;
  /** Its maximum run time, in seconds. */
  time_limit: number | null;
  /** The seconds without GPU work after which its memory may be lent. */
  idle_after: number | null;
  /** True if it was stopped at its time limit. */
  timed_out: boolean;
  /** True if it has been told to stop. */
  stopping: boolean;
  /** Why it is waiting, or why it was never started, in words. */
  reason: string | null;
  /** What was submitted. A `call` comes from an `Executor`. */
  kind: 'command' | 'notebook' | 'cell' | 'call';
  /** The id of its array. No job has that id. */
  array: string | null;
  /** Its index in the array. */
  index: number | null;
  /** The jobs and arrays that must succeed before it starts. */
  after: string[];
  /** A notebook's parameters, as they are written in Python. */
  parameters: Record<string, string>;
  /** The path of the notebook that it writes. */
  output: string | null;
  /** The id of the job that repeats it. */
  rerun_as: string | null;
  /** When it first started. */
  started: number | null;
  /** When it ended. */
  ended: number | null;
  /** The numbers of the GPUs on which it runs, or last ran. */
  gpus: number[];
  /** The seconds that it has spent paused, not counting the current pause. */
  time_paused: number;
  /** When its current pause began. */
  paused_since: number | null;
  /** The most GPU memory that it has used at once. */
  peak_memory: number;
  /** A value of `--gpu` that would have been enough, if the job succeeded. */
  enough: string | null;
}

/** The jobs of one array, taken together. */
export interface IJobArray {
  /** The array's id. */
  id: string;
  /** The user who submitted the array. */
  user: string;
  /** Its name, or else its command. */
  name: string;
  /** What was submitted. */
  kind: 'command' | 'notebook' | 'cell' | 'call';
  /** The amount of a GPU that each job asked for. */
  share: string;
  /** How many of its jobs are in each state. */
  counts: Record<string, number>;
  /** When it was submitted. */
  submitted: number;
  /** When its first job started. */
  started: number | null;
  /** When its last job ended, once all have. */
  ended: number | null;
  /** The most GPU memory that any of its jobs has used. */
  peak_memory: number;
  /** A value of `--gpu` that was enough for every job that succeeded. */
  enough: string | null;
  /** Why its next job is waiting, in words. */
  reason: string | null;
}

/** A process, with what its Jupyter server knows about it. */
export interface IKernelProcess {
  /** The process id. */
  pid: number;
  /** The process id of its kernel, as the server sees it. */
  kernel: number | null;
  /** What the process is doing. */
  state: 'active' | 'resuming' | 'parking' | 'idle' | 'parked' | 'lost';
  /** The bytes that it has on the GPU. */
  used: number;
  /** The bytes that it has parked in host RAM. */
  parked: number;
  /** Why it is waiting, if it is. */
  wait: IWait | null;
  /** A note about the process for its owner. This may be empty. */
  note: string;
  /** The version of its gate, if that is connected to the broker. */
  gate: string | null;
  /** The id of its kernel. */
  kernel_id: string | null;
  /** True if its cell has been interrupted, and has not ended yet. */
  interrupted: boolean;
}

/** A claim, with what its owner needs to know in order to change it. */
export interface IOwnClaim {
  /** The claim's id. A job's claim has the same id as the job. */
  id: string;
  /** The user who owns the claim. */
  user: string;
  /** Whether the claim is for a notebook server or a job. */
  kind: 'notebook' | 'job';
  /** The UUID of its first GPU. */
  gpu: string;
  /** The UUIDs of all its GPUs. */
  gpus: string[];
  /** Its MIG instance, if it has one. */
  instance: IClaimInstance | null;
  /** The guaranteed GPU memory, in bytes. */
  guarantee: number;
  /** The guarantee that it gets once another group's booking has ended. */
  deferred: number;
  /** The guarantee that it is waiting for. Until then it borrows. */
  awaited: number;
  /** Its position in the line for a guarantee, counting from 1. */
  place: number | null;
  /** True if the claim is for its owner's logins, such as by SSH. */
  login: boolean;
  /** The most GPU memory that it may use, in bytes. */
  limit: number;
  /** The fraction of the GPU's compute time that it asked for. */
  compute: number | null;
  /** The largest fraction of compute time that it may use. */
  compute_limit: number;
  /** Its priority for compute time. A higher number goes first. */
  priority: number;
  /** The bytes that it has on the GPU. */
  used: number;
  /** The bytes that it has parked in host RAM. */
  parked: number;
  /** The state of its most active process. */
  state: 'active' | 'resuming' | 'parking' | 'idle' | 'parked' | 'lost';
  /** The time until which its memory will not be lent. */
  kept_until: number | null;
  /** The CUDA processes that run under the claim. */
  processes: IProcess[];
  /** Its fraction of the GPU's time in the last 10 s, if known. */
  busy: number | null;
  /** How many other servers and jobs computed on its GPU in that time. */
  sharing_with: number;
  /** When it last used the GPU, if it is idle or parked. */
  idle_since: number | null;
  /** The bytes of its guarantee that others are using. */
  lent: number;
  /** The name of its server, if that is a named server. */
  server: string | null;
  /** A notice for its owner, if its GPU is drained or has failed. */
  notice: string | null;
  /** Its first GPU, unless that has gone. */
  card: IDevice | null;
  /** The largest guarantee that its owner may resize it to. */
  max_guarantee: number;
  /** The largest limit that its owner may resize it to. */
  max_limit: number;
  /** The longest `keep` that its owner may ask for, in seconds. */
  max_keep: number;
}

/** A process that uses CUDA under a claim. */
export interface IProcess {
  /** The process id. */
  pid: number;
  /** The process id of its kernel, as the server sees it. */
  kernel: number | null;
  /** What the process is doing. */
  state: 'active' | 'resuming' | 'parking' | 'idle' | 'parked' | 'lost';
  /** The bytes that it has on the GPU. */
  used: number;
  /** The bytes that it has parked in host RAM. */
  parked: number;
  /** Why it is waiting, if it is. */
  wait: IWait | null;
  /** A note about the process for its owner. This may be empty. */
  note: string;
  /** The version of its gate, if that is connected to the broker. */
  gate: string | null;
}

/** How large a share a server may ask for. The sizes are for one GPU. */
export interface IRoom {
  /** The usable memory of the GPU. */
  usable: number;
  /** The largest guarantee for which there is room now. */
  available: number;
  /** The largest guarantee that the caller may ask for. */
  max_guarantee: number;
  /** The largest limit that the caller may ask for. */
  max_limit: number;
}

/** Why a process is waiting. */
export interface IWait {
  /** What the process is waiting for. */
  for: 'resume' | 'room' | 'line' | 'turn' | 'loan' | 'time';
  /** When the wait began. */
  since: number;
  /** The seconds that a resume should take. */
  expected: number | null;
  /** Its position in the line, counting from 1. */
  place: number | null;
}

/** What the server extension sends to the widget. */
export interface IWidgetState {
  /** Why a server on a hub does not answer. */
  problem?: string;
  /** Its owner's recent arrays. */
  arrays?: IJobArray[];
  /** The folder whose files the server shows. */
  root?: string;
  /** True if the server started with no GPU, and may take a share. */
  may_take_share?: boolean;
  /** Whether the server and the broker answer. */
  link: 'up' | 'no broker' | 'no server';
  /** Whether gpufrac manages the node, only observes it, or is turned off. */
  mode: 'manage' | 'observe' | 'disabled';
  /** The time, by the server's clock. */
  now: number;
  /** The server's claim. Its processes are `KernelProcess`es. */
  claim: IOwnClaim | null;
  /** Its owner's recent jobs, with empty commands. */
  jobs: IJob[];
  /** Times, with the bytes used and parked. */
  history: [number, number, number][];
}

export const stateWords = () => ({
  active: { label: trans.__("active"), meaning: trans.__("You are using the GPU, so your memory stays on it.") },
  resuming: { label: trans.__("resuming"), meaning: trans.__("Your memory is being moved back to the GPU.") },
  parking: { label: trans.__("parking"), meaning: trans.__("Your GPU memory is being moved to host RAM.") },
  idle: { label: trans.__("idle"), meaning: trans.__("You have not used the GPU for a while, so your memory may be lent. Nothing is lost.") },
  parked: { label: trans.__("parked"), meaning: trans.__("Your GPU memory is safe in host RAM. It comes back when a cell uses the GPU.") },
  lost: { label: trans.__("lost"), meaning: trans.__("The driver could not bring your GPU memory back. Save your work, and restart the kernel.") }
});

export const waitWords = () => ({
  resume: trans.__("resuming"),
  room: trans.__("waiting for room"),
  line: trans.__("in line"),
  turn: trans.__("waiting for a turn"),
  loan: trans.__("waiting for room"),
  time: trans.__("waiting for GPU time")
});
