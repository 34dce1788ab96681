/** Notifications: of a long wait, of nearing the limit, and of gaining or losing a guarantee. */
import { Notification } from '@jupyterlab/apputils';

import { notify } from './actions';
import { IClaim, IProcess, Model } from './model';
import { size, stateOf, waiter } from './words';

const TICK_MS = 250;
const REARM_BELOW = 0.9; // of the threshold, so that hovering around it is told once

export class Notices {
  private waitingSince: number | null = null;
  private shown: { id: string; message: string } | null = null;
  private timer: number | undefined;
  private warned = false;
  private guarantee: number | undefined;

  constructor(private model: Model) {
    model.changed.connect(() => this.update());
  }

  private update(): void {
    const claim = this.model.state?.link === 'up' ? this.model.state.claim : null;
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
      this.sayOfWait(null);
      return;
    }
    this.timer = window.setTimeout(() => this.update(), TICK_MS);
    const { now, settings } = this.model;
    this.waitingSince ??= process.wait.since;
    if (!settings.notifyAfter || now - this.waitingSince < settings.notifyAfter) {
      return;
    }
    const interrupt = process.interrupted ? ' Your interrupt takes effect after that.' : '';
    const name = this.model.nameOf(process).slice(0, 50);
    this.sayOfWait(`${name} is ${stateOf(process)}.${interrupt}`);
  }

  /** A new message replaces the notification: JupyterLab loses an update to a toast that is still appearing. */
  private sayOfWait(message: string | null): void {
    if (message === (this.shown?.message ?? null)) {
      return;
    }
    if (this.shown) {
      Notification.dismiss(this.shown.id);
    }
    this.shown = message ? { message, id: Notification.emit(message, 'in-progress', { autoClose: false }) } : null;
  }

  private watchGuarantee({ guarantee, awaited }: IClaim): void {
    if (guarantee && this.guarantee === 0) {
      notify(`Your guarantee of ${size(guarantee)} of GPU memory is now yours. You no longer borrow.`, 'success');
    } else if (awaited && this.guarantee) {
      const message = 'Your GPU guarantee has gone to someone else, so you borrow for now. Nothing is lost.';
      Notification.emit(message, 'info', { autoClose: false });
    }
    this.guarantee = guarantee;
  }

  private watchLimit({ used, parked, limit }: IClaim): void {
    const threshold = (limit * this.model.settings.warnAt) / 100;
    if (threshold && used + parked >= threshold && !this.warned) {
      notify(`You hold ${size(used + parked)} of your GPU memory limit of ${size(limit)}.`, 'warning');
      this.warned = true;
    } else if (used + parked < REARM_BELOW * threshold) {
      this.warned = false;
    }
  }
}
