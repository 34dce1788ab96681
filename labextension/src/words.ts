/** How sizes and states are put to people. */
import { IClaim, IProcess, IState } from './model';
import { trans } from './translation';
import { stateWords, waitWords } from './wire';

export const MiB = 2 ** 20;
const GiB = 2 ** 30;

export interface ISummary {
  /** For the style sheet. It is the same in every language. */
  key: string;
  word: string;
  meaning: string;
}

export function size(bytes: number): string {
  return bytes >= GiB ? trans.__('%1 GiB', +(bytes / GiB).toFixed(2)) : trans.__('%1 MiB', Math.round(bytes / MiB));
}

export function percent(fraction: number): string {
  return fraction.toLocaleString([], { style: 'percent', maximumFractionDigits: 1 });
}

/** With the date too, unless that is today. */
export function timeOfDay(seconds: number): string {
  const moment = new Date(1000 * seconds);
  const day = moment.toDateString() === new Date().toDateString() ? {} : ({ month: 'short', day: 'numeric' } as const);
  return moment.toLocaleString([], { ...day, hour: 'numeric', minute: '2-digit' });
}

export function duration(seconds: number): string {
  const minutes = Math.round(seconds / 60);
  if (seconds < 120) {
    return trans.__('%1 s', Math.max(0, Math.round(seconds)));
  }
  return minutes < 60 ? trans.__('%1 min', minutes) : trans.__('%1 h %2 min', Math.floor(minutes / 60), minutes % 60);
}

/** Some of the broker's notes are whole sentences already. */
export function sentence(note: string): string {
  return `${note.charAt(0).toUpperCase()}${note.slice(1).replace(/[^.?]$/, '$&.')}`;
}

/** JupyterLab cuts a notification off at 140 characters. The end of a path says the most. */
export function shortened(name: string): string {
  const longest = 50;
  return name.length > longest ? `${name.slice(0, longest / 2)}…${name.slice(-longest / 2)}` : name;
}

export function stateOf({ wait, state }: IProcess): string {
  if (wait?.place) {
    return trans.__('number %1 in line', wait.place);
  }
  return wait ? (waitWords()[wait.for] ?? trans.__('waiting')) : stateWords()[state].label;
}

/** The process that has waited longest: a wait matters more than whatever else goes on. */
export function waiter(claim: IClaim): IProcess | undefined {
  return claim.processes.filter(p => p.wait).sort((a, b) => a.wait!.since - b.wait!.since)[0];
}

function summaryOfWait(process: IProcess): ISummary {
  const resuming = process.state === 'resuming';
  const usual = resuming ? stateWords().resuming.meaning : '';
  return {
    key: resuming ? 'resuming' : 'waiting',
    word: stateOf(process),
    meaning: process.note ? sentence(process.note) : usual
  };
}

function summaryOfClaim(claim: IClaim): ISummary {
  const waiting = waiter(claim);
  if (waiting) {
    return summaryOfWait(waiting);
  }
  const { label, meaning } = stateWords()[claim.state];
  const plain = { key: claim.state, word: label, meaning };
  const lent = { key: 'lent', word: trans.__('lent') };
  if (claim.instance?.lent) {
    return {
      ...lent,
      meaning: trans.__('You are not using your MIG instance, so a job has borrowed it. The job stops when you use the GPU.')
    };
  }
  if (claim.instance) {
    return {
      ...plain,
      meaning: trans.__('You have a MIG instance of your own. Its processes cannot be parked, so their memory is never lent.')
    };
  }
  if (claim.state === 'parked' && claim.lent) {
    return { ...lent, meaning: `${plain.meaning} ${trans.__('Meanwhile, %1 of your guarantee is lent.', size(claim.lent))}` };
  }
  if (claim.state === 'idle' && claim.kept_until) {
    return {
      key: 'kept',
      word: trans.__('idle, kept'),
      meaning: trans.__('You have not used the GPU for a while, but you asked to keep your memory on it.')
    };
  }
  return plain;
}

export function summary({ link, mode, claim, problem }: IState): ISummary {
  if (link === 'no server' || problem) {
    return { key: 'offline', word: trans.__('offline'), meaning: problem || trans.__('Your Jupyter server is not answering.') };
  }
  if (link === 'no broker') {
    const cause = trans.__('The broker, which manages the GPUs, is not answering. Tell your administrator if this lasts.');
    const effect = claim ? trans.__('Running code continues, but parked memory cannot come back yet.') : '';
    return { key: 'offline', word: trans.__('broker away'), meaning: `${cause} ${effect}` };
  }
  if (mode && mode !== 'manage' && !claim?.parked) {
    return {
      key: 'unmanaged',
      word: trans.__('not managed'),
      meaning: trans.__('Your administrator has turned GPU sharing off. You can use the GPUs directly.')
    };
  }
  if (!claim) {
    return {
      key: 'none',
      word: trans.__('no share'),
      meaning: trans.__('Your notebooks have no GPU. You can still submit GPU jobs.')
    };
  }
  return summaryOfClaim(claim);
}

export function guarantee({ guarantee, awaited, place }: IClaim): string {
  if (guarantee) {
    return size(guarantee);
  }
  if (!awaited) {
    return trans.__('none, so you borrow');
  }
  return place
    ? trans.__('number %1 in line for %2', place, size(awaited))
    : trans.__('%1, given up while unused', size(awaited));
}

export function use(claim: IClaim): string {
  const held = claim.parked
    ? trans.__('%1 is on the GPU, and %2 is parked in host RAM. Both count against your limit.', size(claim.used), size(claim.parked))
    : trans.__('%1 is on the GPU.', size(claim.used));
  return `${held} ${trans.__('Guarantee: %1. Limit: %2.', guarantee(claim), size(claim.limit))}`;
}

/** Why code is slower than usual, if others are the cause. */
export function sharing({ sharing_with, busy }: IClaim): string {
  if (!sharing_with) {
    return '';
  }
  return busy
    ? trans._n(
        'You are sharing the GPU with %1 busy other, so your code runs more slowly.',
        'You are sharing the GPU with %1 busy others, so your code runs more slowly.',
        sharing_with
      )
    : trans._n('%1 other server or job is busy on this GPU.', '%1 other servers or jobs are busy on this GPU.', sharing_with);
}
