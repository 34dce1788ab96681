// Written by docs/generate.py. Change the code, and run that.

/** The MIG instance of a claim. */
export interface IClaimInstance {
  /** Its name, such as 1g.5gb. */
  profile: string;
  /** Its first memory slice. */
  start: number;
  /** How many memory slices it takes. */
  width: number;
  /** Its memory. */
  memory: number;
  /** Its UUID, once it has been made. */
  uuid: string | null;
  /** A job has borrowed it. */
  lent: boolean;
}

/** What a GPU is. */
export interface IDevice {
  /** Its number, as in nvidia-smi. */
  index: number;
  /** Its UUID. */
  uuid: string;
  /** Its model. */
  name: string;
  /** All of its memory. */
  memory_total: number;
  /** The memory that shares are fractions of. */
  memory_usable: number;
  /** The pool that it is in. */
  pool: string;
  /** How many times over it may be guaranteed. */
  overcommit: number;
}

/** A batch job. The id of one that Slurm or Kubernetes runs begins with `job-`. */
export interface IJob {
  /** Its claim's variables. Only `gpufrac run` gets them. */
  environment?: Record<string, string>;
  /** Its id. */
  id: string;
  /** Who submitted it. */
  user: string;
  /** How far it has come. */
  state: 'queued' | 'running' | 'paused' | 'done' | 'failed' | 'cancelled';
  /** Its exit code, if it has ended with one. */
  exit_code: number | null;
  /** The amount of a GPU that it asked for, as that was typed. */
  share: string;
  /** The MIG profile that it gets. */
  mig_profile: string | null;
  /** What it runs. */
  command: string[];
  /** Its name, or else its command. */
  name: string;
  /** When it was submitted. */
  submitted: number;
  /** How often it has been stopped and queued again. */
  restarts: number;
  /** It failed because the machine was shut down. */
  interrupted: boolean;
  /** The GPU model that it asked for. */
  model: string | null;
  /** The seconds for which it may run. */
  time_limit: number | null;
  /** The seconds without GPU work after which it lends. */
  idle_after: number | null;
  /** It was stopped at its time limit. */
  timed_out: boolean;
  /** It has been told to end. */
  stopping: boolean;
  /** Why it is waiting, or why it was never started, for people. */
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
  /** The job that repeats it. */
  rerun_as: string | null;
  /** When it first started. */
  started: number | null;
  /** When it ended. */
  ended: number | null;
  /** The numbers of the GPUs on which it runs, or last ran. */
  gpus: number[];
  /** The seconds for which it was paused, apart from a present pause. */
  time_paused: number;
  /** When its present pause began. */
  paused_since: number | null;
  /** The most GPU memory that it has used at once. */
  peak_memory: number;
  /** A `--gpu` that would have been enough, once it has succeeded. */
  enough: string | null;
}

/** The jobs of one array, taken together. */
export interface IJobArray {
  /** Its id. */
  id: string;
  /** Who submitted it. */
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
  /** A `--gpu` that was enough for each job that has succeeded. */
  enough: string | null;
  /** Why its next job is waiting, for people. */
  reason: string | null;
}

/** A process, with what its Jupyter server knows about it. */
export interface IKernelProcess {
  /** Its process id. */
  pid: number;
  /** The process id of its kernel, as the server sees it. */
  kernel: number | null;
  /** What it is doing. */
  state: 'active' | 'resuming' | 'parking' | 'idle' | 'parked' | 'lost';
  /** Its memory on the GPU. */
  used: number;
  /** Its memory in host RAM. */
  parked: number;
  /** Why it is waiting, if it is. */
  wait: IWait | null;
  /** What its owner should know about it. */
  note: string;
  /** The version of its gate, if that is connected to the broker. */
  gate: string | null;
  /** The id of its kernel. */
  kernel_id: string | null;
  /** Its cell has been interrupted, and has not ended yet. */
  interrupted: boolean;
}

/** A claim, with what its owner needs to know in order to change it. */
export interface IOwnClaim {
  /** Its name. A job's claim has the job's id. */
  id: string;
  /** Its owner. */
  user: string;
  /** What it is for. */
  kind: 'notebook' | 'job';
  /** The UUID of its first GPU. */
  gpu: string;
  /** The UUIDs of all its GPUs. */
  gpus: string[];
  /** Its MIG instance, if it has one. */
  instance: IClaimInstance | null;
  /** The memory that it can always have. */
  guarantee: number;
  /** Its guarantee, while another group's booking comes first. */
  deferred: number;
  /** The guarantee that it is to have, while it borrows for lack of one. */
  awaited: number;
  /** Its position in the line for a guarantee, counting from 1. */
  place: number | null;
  /** It is for its owner's logins. */
  login: boolean;
  /** The most memory that it may use. */
  limit: number;
  /** Its fraction of the GPU's time. */
  compute: number | null;
  /** The largest fraction of the GPU's time that it may use. */
  compute_limit: number;
  /** Its priority. */
  priority: number;
  /** Its memory on the GPU. */
  used: number;
  /** Its memory in host RAM. */
  parked: number;
  /** The state of its most active process. */
  state: 'active' | 'resuming' | 'parking' | 'idle' | 'parked' | 'lost';
  /** Until when its memory will not be lent. */
  kept_until: number | null;
  /** Its processes. */
  processes: IProcess[];
  /** Its fraction of the GPU's time in the last 10 s, if known. */
  busy: number | null;
  /** How many others computed on its GPU in that time. */
  sharing_with: number;
  /** When it last used the GPU, if it is idle or parked. */
  idle_since: number | null;
  /** How much of its guarantee others are using. */
  lent: number;
  /** The name of its server, if that is a named server. */
  server: string | null;
  /** What its owner should know, if its GPU is drained or failed. */
  notice: string | null;
  /** Its first GPU, unless that has gone. */
  card: IDevice | null;
  /** The largest guarantee that its owner may resize it to. */
  max_guarantee: number;
  /** The largest limit that its owner may resize it to. */
  max_limit: number;
  /** The most seconds for which it can be kept. */
  max_keep: number;
}

/** A process that uses CUDA under a claim. */
export interface IProcess {
  /** Its process id. */
  pid: number;
  /** The process id of its kernel, as the server sees it. */
  kernel: number | null;
  /** What it is doing. */
  state: 'active' | 'resuming' | 'parking' | 'idle' | 'parked' | 'lost';
  /** Its memory on the GPU. */
  used: number;
  /** Its memory in host RAM. */
  parked: number;
  /** Why it is waiting, if it is. */
  wait: IWait | null;
  /** What its owner should know about it. */
  note: string;
  /** The version of its gate, if that is connected to the broker. */
  gate: string | null;
}

/** Why a process is waiting. */
export interface IWait {
  /** What it waits for. */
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
  /** The server started with no GPU, and may take a share. */
  may_take_share?: boolean;
  /** How far the connection reaches. */
  link: 'up' | 'no broker' | 'no server';
  /** What gpufrac does on the node. */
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

export const STATES = {
  "active": {
    "label": "active",
    "meaning": "You are using the GPU, so your memory stays on it."
  },
  "resuming": {
    "label": "resuming",
    "meaning": "Your memory is being moved back to the GPU."
  },
  "parking": {
    "label": "parking",
    "meaning": "Your GPU memory is being moved to host RAM."
  },
  "idle": {
    "label": "idle",
    "meaning": "You have not used the GPU for a while, so your memory may be lent. Nothing is lost."
  },
  "parked": {
    "label": "parked",
    "meaning": "Your GPU memory is safe in host RAM. It comes back when a cell uses the GPU."
  },
  "lost": {
    "label": "lost",
    "meaning": "The driver could not bring your GPU memory back. Save your work, and restart the kernel."
  }
};

export const WAITS = {
  "resume": "resuming",
  "room": "waiting for room",
  "line": "in line",
  "turn": "waiting for a turn",
  "loan": "waiting for room",
  "time": "waiting for GPU time"
};
