/** Notifications: of a long wait, of nearing the limit, of a change of guarantee, and of trouble with the GPU. */
import { Notification } from '@jupyterlab/apputils';

import { notify } from './actions';
import { IClaim, IProcess, Model } from './model';
import { trans } from './translation';
import { shortened, size, stateOf, waiter } from './words';

const TICK_MS = 250;
const REARM_BELOW = 0.9; // of the threshold, so that hovering around it is told once
const QUIET_SECONDS = 600; // under a compute limit, waits for GPU time come all the time

/** Notifications appear in the bottom right corner, where they would cover the panel's buttons. */
export function keepToastsBeside(panel: HTMLElement): void {
  new ResizeObserver(() => {
    const { left, width } = panel.getBoundingClientRect();
    const isOnTheRight = width > 0 && left > window.innerWidth / 2;
    document.body.style.setProperty('--gpufrac-toast-margin', `${isOnTheRight ? window.innerWidth - left : 0}px`);
  }).observe(panel);
}

/** One notification that stays for as long as it is true. */
class Standing {
  private shown: { id: string; message: string } | null = null;

  constructor(
    private type: Notification.TypeOptions,
    private actions: Notification.IAction[] = []
  ) {}

  /** A new message replaces the notification: JupyterLab loses an update to a toast that is still appearing. */
  say(message: string | null): void {
    if (message === (this.shown?.message ?? null)) {
      return;
    }
    if (this.shown) {
      Notification.dismiss(this.shown.id);
    }
    const options = { autoClose: false as const, actions: this.actions };
    this.shown = message ? { message, id: Notification.emit(message, this.type, options) } : null;
  }
}

export class Notices {
  private waitingSince: number | null = null;
  private toldOfGpuTime = -Infinity; // when the last such wait began
  private ofWait = new Standing('in-progress');
  private ofBorrowing = new Standing('info');
  private ofGpu: Standing;
  private timer: number | undefined;
  private warned = false;
  private guarantee: number | undefined;

  constructor(
    private model: Model,
    showPanel: () => void
  ) {
    this.ofGpu = new Standing('warning', [{ label: trans.__('Show details'), callback: showPanel }]);
    model.changed.connect(() => this.update());
  }

  private update(): void {
    const { claim } = this.model;
    this.ofGpu.say(this.model.state?.claim?.notice ?? null);
    this.followWait(claim ? waiter(claim) : undefined);
    if (claim && this.model.state?.mode === 'manage') {
      this.watchLimit(claim);
      this.watchGuarantee(claim);
    }
  }

  private followWait(process: IProcess | undefined): void {
    window.clearTimeout(this.timer);
    if (!process?.wait) {
      this.waitingSince = null;
      this.ofWait.say(null);
      return;
    }
    this.timer = window.setTimeout(() => this.update(), TICK_MS);
    const { now, settings } = this.model;
    this.waitingSince ??= process.wait.since;
    if (!settings.notifyAfter || now - this.waitingSince < settings.notifyAfter) {
      return;
    }
    if (process.wait.for === 'time') {
      const sinceLastTold = this.waitingSince - this.toldOfGpuTime;
      if (sinceLastTold > 0 && sinceLastTold < QUIET_SECONDS) {
        return;
      }
      this.toldOfGpuTime = this.waitingSince;
    }
    const message = trans.__('%1 is %2.', shortened(this.model.nameOf(process)), stateOf(process));
    this.ofWait.say(process.interrupted ? `${message} ${trans.__('Your interrupt takes effect after that.')}` : message);
  }

  private watchGuarantee({ guarantee, awaited }: IClaim): void {
    if (guarantee && this.guarantee === 0) {
      this.ofBorrowing.say(null);
      notify(trans.__('Your guarantee of %1 of GPU memory is now yours. You no longer borrow.', size(guarantee)), 'success');
    } else if (awaited && this.guarantee) {
      this.ofBorrowing.say(trans.__('Your GPU guarantee has gone to someone else, so you borrow for now. Nothing is lost.'));
    }
    this.guarantee = guarantee;
  }

  private watchLimit({ used, parked, limit }: IClaim): void {
    const threshold = (limit * this.model.settings.warnAt) / 100;
    if (threshold && used + parked >= threshold && !this.warned) {
      const message = trans.__('You are using %1 of your GPU memory limit of %2.', size(used + parked), size(limit));
      notify(parked ? `${message} ${trans.__('Parked memory still counts against your limit.')}` : message, 'warning');
      this.warned = true;
    } else if (used + parked < REARM_BELOW * threshold) {
      this.warned = false;
    }
  }
}
